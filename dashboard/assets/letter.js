// The drawer that shows one dead letter.
import {mend, mending} from './bulk.js';
import {h, sync} from './dom.js';
import {prefill} from './enqueue.js';
import {bytes, date, jsonTokens, number} from './format.js';
import {button, classTag, failure, iconButton, jobName, loading, notice} from './parts.js';
import {link, Resource, store} from './store.js';

const drawer = document.getElementById('drawer');
const letter = new Resource();
let letterQueue = '';

drawer.addEventListener('click', e => e.target === drawer && drawer.close());
addEventListener('hashchange', () => drawer.close());

const block = (label, ...content) => h('pre', {tabindex: 0, 'aria-label': label}, content);

function body({form, text, bytes: size, redacted}) {
  const note = {
    text: !size && 'The message has no body. If its payload is in a store, the headers say where.',
    start: `The message has ${bytes(size)}, and this is its start.`,
    none: `The message has ${bytes(size)}, and is binary or too large to show. A redrive restores it whole.`,
  }[form];
  const title = form === 'properties' ? 'Properties' : 'Message';
  return h('section', h('h3', title, h('span.muted', bytes(size))),
    note && notice('', note),
    form === 'properties' && block(title, jsonTokens(text).map(([kind, token]) => kind ? h(`span.${kind}`, token) : token)),
    form !== 'properties' && text && block(title, text),
    redacted && h('small', 'The queries of links are hidden here, and kept in the message.'));
}

function details(l) {
  const facts = [
    ['Failures', number(l.failures)], ['Bounces', number(l.bounces)], ['Lost leases', number(l.lost_leases)],
    ['Set aside', l.died && date(l.died)], ['Enqueued', l.enqueued && date(l.enqueued)], ['Ordered group', l.group],
  ].filter(([, value]) => value);
  const headers = Object.entries(l.headers);
  return [
    h('section.error', h('h3', 'Error'), block('Error', l.reason || 'No reason was recorded.')),
    h('dl.facts', facts.map(([title, value]) => h('div', h('dt', title), h('dd', value)))),
    body(l.body),
    headers.length > 0 && h('section', h('h3', 'Headers'), h('dl.headers', headers.map(([name, value]) => h('div', h('dt', name), h('dd', value))))),
  ];
}

function actions(queue, l) {
  const act = action => () => mend(action, queue, {letters: [l.key]}, 1, h('div.subject', jobName(l.job), h('code', l.key.id)));
  const copy = () => {
    prefill({queue, job: l.body.job, properties: jsonTokens(l.body.text).map(([, token]) => token).join('')});
    location.assign(link('enqueue'));
  };
  const copyable = l.body.form === 'properties' && !l.body.redacted && store.state.queues.find(q => q.name === queue).can_enqueue;
  const off = mending(queue);
  return h('footer',
    button('Redrive', act('redrive'), {icon: 'redrive', class: 'primary', off}),
    copyable && button('Edit a copy', copy),
    button('Delete', act('delete'), {icon: 'delete', class: 'danger', off}));
}

// drawLetterActions keeps the open letter's buttons in step with its queue.
export function drawLetterActions() {
  const footer = drawer.querySelector('footer');
  if (drawer.open && footer && letter.data) sync(footer, actions(letterQueue, letter.data));
}

export async function openLetter(queue, row) {
  letterQueue = queue;
  const show = () => sync(drawer, h('div', h('div.sheet', {'data-key': row.key.id},
    h('header',
      h('div', h('h2', {id: 'drawer-title'}, jobName(row.job)), h('p', classTag(row.class), ' ', h('code', row.key.id))),
      iconButton('close', 'Close', () => drawer.close())),
    h('div.content', letter.data ? details(letter.data) : letter.error ? failure('It cannot be shown', letter.error) : loading()),
    letter.data && !store.state.read_only && actions(queue, letter.data))));
  letter.clear();
  show();
  drawer.showModal();
  await letter.load('letter', {queue, ...row.key});
  if (!letter.loading && drawer.firstChild.dataset.key === row.key.id) show();
}
