import {mend, mending} from './bulk.js';
import {h} from './dom.js';
import {number, plural} from './format.js';
import {openLetter} from './letter.js';
import {button, classNames, classTag, empty, failure, heading, icon, iconButton, jobName, loading, meter, notice, pager, select, table, time} from './parts.js';
import {countsOf, link, pollNow, render, Resource, route, store} from './store.js';

const list = new Resource();
// listed is the address that the list answers, which lags behind the page's while it loads.
let listed = {};
// seen is the queue's dead count and latest action when the list was read.
let seen = {};
let typed = '';
let typing = 0;
let jobChoices = [];
const selected = new Map();

const keyText = letter => `${letter.key.died} ${letter.key.id}`;
const isLetters = params => Boolean(params.group) || params.view === 'letters';
const endedAction = queue => queue.bulk?.running ? seen.action : queue.bulk?.id;

function currentQueue(params) {
  const {queues} = store.state;
  return queues.find(q => q.name === params.queue) ?? queues[0];
}

async function load(again) {
  const {params} = route();
  const queue = currentQueue(params);
  seen = {dead: countsOf(queue).dead, action: endedAction(queue)};
  const request = list.load(isLetters(params) ? 'letters' : 'groups', {...params, queue: params.queue ?? queue.name, again});
  render();
  await request;
  if (list.loading) return;
  listed = {...params, queue: queue.name};
  jobChoices = list.data?.jobs ?? jobChoices;
  selected.clear();
  render();
}

function change(changes) {
  clearTimeout(typing);
  const {params} = route();
  const address = link('dead', {...params, [isLetters(params) ? 'id' : 'text']: typed.trim(), offset: 0, ...changes});
  location.replace(address);
}

function turnPage(offset) {
  change({offset});
  scrollTo(0, 0);
}

const groupDetail = group => h('div.subject', h('div', jobName(group.job), ' ', classTag(group.class)), h('p.reason', group.reason));

// mendAll acts on all that match, among the letters that were there when the list was read.
function mendAll(action, which, count, detail) {
  mend(action, listed.queue, {...which, before: list.data.as_of}, list.data.partial ? null : count, detail);
}

function allButtons(count) {
  const {job, class: kind, text, group, id} = listed;
  if (store.state.read_only || id) return null;
  const which = isLetters(listed) ? {job, class: kind, group} : {job, class: kind, text};
  const terms = [`Queue ${listed.queue}`, job && `job ${job}`, kind && `class ${kind}`, which.text && `text “${text}”`].filter(Boolean);
  const detail = () => group ? groupDetail(list.data.group) : h('div.subject', terms.join(', '));
  const label = terms.length > 1 ? 'matching' : 'all';
  const off = mending(listed.queue);
  return [
    button(`Redrive ${label}`, () => mendAll('redrive', which, count, detail()), {icon: 'redrive', off}),
    button(`Delete ${label}`, () => mendAll('delete', which, count, detail()), {icon: 'delete', class: 'danger', off}),
  ];
}

// rowClick lets the whole row stand for its link or button.
function rowClick(e) {
  if (!e.target.closest('a, button, input, .pick') && getSelection().isCollapsed) e.currentTarget.querySelector('.open').click();
}

function groupTable(data) {
  const most = Math.max(...data.groups.map(g => g.letters));
  const act = (action, label, g) => iconButton(action, label, () => mendAll(action, {group: g.key}, g.letters, groupDetail(g)), {class: action === 'delete' && 'danger', off: mending(listed.queue)});
  return [
    h('header', h('h2', `${plural(data.letters, 'dead letter')} in ${plural(data.all_groups, 'group')}`), h('div.tools', allButtons(data.letters))),
    table('Groups of dead letters', [
      {title: 'Job', kind: 'lead', cell: g => h('a.open', {href: link('dead', {queue: listed.queue, group: g.key})}, jobName(g.job))},
      {title: 'Class', cell: g => classTag(g.class)},
      {title: 'Reason', kind: 'grow', cell: g => h('p.reason', g.reason)},
      {title: 'Letters', kind: 'number', cell: g => h('span.rate', h('b', number(g.letters)), meter(g.letters / most))},
      !store.state.read_only && {head: h('span.unseen', 'Actions'), kind: 'actions', cell: g => [act('redrive', 'Redrive this group', g), act('delete', 'Delete this group', g)]},
    ], data.groups, g => ({'data-key': g.key, class: 'openable', onclick: rowClick})),
    pager(data, data.all_groups > data.total ? `the ${number(data.total)} largest groups; search to find others` : plural(data.total, 'group'), turnPage),
  ];
}

function letterTable(data) {
  const pick = letters => e => {
    for (const letter of letters) e.target.checked ? selected.set(keyText(letter), letter.key) : selected.delete(keyText(letter));
    render();
  };
  const mendSelected = action => () => mend(action, listed.queue, {letters: [...selected.values()]}, selected.size);
  const off = mending(listed.queue);
  const all = data.letters.every(l => selected.has(keyText(l)));
  const box = attributes => h('label', h('input', {type: 'checkbox', ...attributes}));
  return [
    h('header', h('h2', selected.size ? `${number(selected.size)} selected` : plural(data.total, 'dead letter')),
      h('div.tools', !selected.size ? allButtons(data.total) : [
        button('Redrive selected', mendSelected('redrive'), {icon: 'redrive', class: 'primary', off}),
        button('Delete selected', mendSelected('delete'), {icon: 'delete', class: 'danger', off}),
      ])),
    table('Dead letters', [
      !store.state.read_only && {
        kind: 'pick',
        head: box({'aria-label': 'Select this page', checked: all, indeterminate: selected.size > 0 && !all, onchange: pick(data.letters)}),
        cell: l => box({'aria-label': `Select ${l.key.id}`, checked: selected.has(keyText(l)), onchange: pick([l])}),
      },
      {title: 'ID', kind: 'lead', cell: l => h('button.open', {type: 'button', 'aria-label': `Open ${l.key.id}`, onclick: () => openLetter(listed.queue, l)}, h('code.job', l.key.id))},
      !data.group && {title: 'Job', cell: l => jobName(l.job)},
      !data.group && {title: 'Reason', kind: 'grow', cell: l => h('p.reason', l.reason)},
      {title: 'Failures', kind: 'number', cell: l => number(l.failures)},
      {title: 'Set aside', kind: 'number', cell: l => time(l.died)},
    ], data.letters, l => ({'data-key': keyText(l), class: selected.has(keyText(l)) ? 'openable selected' : 'openable', onclick: rowClick})),
    pager(data, plural(data.total, 'dead letter'), turnPage),
  ];
}

function content(params) {
  const {data, error} = list;
  const back = text => h('a.button', {href: link('dead', {queue: params.queue, view: params.view})}, text);
  const emptied = () => empty('check', 'This group is empty', 'Its dead letters have been redriven or deleted.', back('Back to all groups'));
  if (error?.status === 404 && params.group) return emptied();
  if (error?.status === 409) return loading('The list returns when the redrive or delete has ended.');
  if (error) return failure('The dead letters cannot be read', error, () => load(true));
  if (!data) return loading('Reading the dead letters…');
  if (data.total) return data.groups ? groupTable(data) : letterTable(data);
  if (listed.group) return emptied();
  if (listed.job || listed.class || listed.text || listed.id) return empty('search', 'Nothing matches', 'No listed dead letter fits this filter.', back('Clear the filter'));
  return empty('check', 'No dead letters', 'A job that fails for good, or a message that cannot be read, is kept here with its reason.');
}

function filters(params) {
  const letters = isLetters(params);
  const tab = (label, view) => h('a', {href: link('dead', {queue: params.queue, job: params.job, class: params.class, view}), 'aria-current': letters === Boolean(view) && 'true'}, label);
  const label = letters ? 'Find by job ID' : 'Search jobs and reasons';
  const oninput = e => {
    typed = e.target.value;
    clearTimeout(typing);
    typing = setTimeout(() => route().page === 'dead' && change({}), 300);
  };
  const names = new Set([...jobChoices, ...(list.data?.groups ?? list.data?.letters ?? []).map(row => row.job), params.job].filter(Boolean));
  return h('div.filters',
    h('nav.tabs', {'aria-label': 'View'}, tab('Groups', ''), tab('Letters', 'letters')),
    h('label.search', icon('search'), h('input', {type: 'search', id: 'search', placeholder: label, 'aria-label': label, 'aria-keyshortcuts': '/', value: typed, oninput}), h('kbd', '/')),
    select('Job', params.job ?? '', [['', 'All jobs'], ...[...names].map(name => [name, name])], job => change({job})),
    select('Class', params.class ?? '', [['', 'All classes'], ...Object.entries(classNames)], name => change({class: name})));
}

// behind reports whether the queue has gained letters that the list could show.
function behind(queue) {
  const {data} = list;
  return Boolean(data) && !data.partial && countsOf(queue).dead > (data.limit ? data.held : seen.dead);
}

function limits(queue) {
  const {data} = list;
  if (!data) return null;
  const {dead} = countsOf(queue);
  return [
    data.limit > 0 && notice('', [
      data.partial ? h('b', `Only the first ${number(data.held)} dead letters are listed${dead > data.held ? `, of about ${number(dead)}` : ''}. `) : '',
      `This queue cannot be searched, so the dashboard reads up to ${number(data.limit)} dead letters at a time. These were read `,
      time(Date.parse(data.as_of)), '.', data.partial && !store.state.read_only && ' Redriving or deleting a group, or all, reaches the others too.',
    ]),
    !queue.bulk?.running && behind(queue) && notice('', 'The queue counts dead letters that this list lacks.', button('Read it again', () => load(true))),
  ];
}

export const dead = {
  title: 'Dead letters',
  enter(params, arriving) {
    const queue = currentQueue(params).name;
    if (arriving || queue !== listed.queue || params.group !== listed.group || isLetters(params) !== isLetters(listed)) list.clear();
    if (queue !== listed.queue) jobChoices = [];
    if (document.activeElement?.id !== 'search') typed = params.text ?? params.id ?? '';
    load().then(() => arriving && list.data?.limit && behind(currentQueue(params)) && load(true));
  },
  // The list holds still under the pointer: it is read again only after an action, or if it is empty.
  poll(params) {
    const queue = currentQueue(params);
    const {dead} = countsOf(queue);
    if (list.loading || queue.bulk?.running) return;
    seen.dead = Math.min(seen.dead ?? Infinity, dead ?? Infinity); // a count may lag behind a delete
    if (endedAction(queue) !== seen.action) load();
    else if (list.data?.total === 0 && !list.data.held && dead > seen.dead) load();
  },
  view(params) {
    const {queues} = store.state;
    const queue = currentQueue(params);
    const queueChoices = queues.map(q => [q.name, countsOf(q).dead ? `${q.name} (${number(countsOf(q).dead)})` : q.name]);
    const refresh = () => {
      pollNow();
      load(true);
    };
    return [
      heading('Dead letters', 'Jobs that were set aside. Mend the cause, then redrive them.',
        queues.length > 1 && select('Queue', queue.name, queueChoices, name => location.assign(link('dead', {queue: name}))),
        button('Refresh', refresh, {icon: 'refresh'})),
      !params.group ? filters(params) : h('div.trail',
        h('a', {href: link('dead', {queue: params.queue})}, icon('previous'), 'All groups'),
        list.data?.group && groupDetail(list.data.group)),
      h('div.notices', limits(queue)),
      h('section.card.list', {'aria-busy': String(list.loading)}, content(params)),
    ];
  },
};
