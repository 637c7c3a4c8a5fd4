// The pieces that pages are made of.
import {h, sync} from './dom.js';
import {date, number, relative, sentence} from './format.js';
import {now} from './store.js';

const icons = {
  overview: 'M3 12h4l3-8 4 16 3-8h4',
  jobs: 'M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5',
  running: 'M7 4.5v15l12-7.5z',
  schedules: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2',
  dead: 'M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5',
  enqueue: 'M12 5v14M5 12h14',
  redrive: 'M4 5v5h5M4.5 10A8 8 0 1 1 5 15.5',
  delete: 'M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5',
  refresh: 'M20 5v5h-5M19.5 10A8 8 0 1 0 19 15.5',
  warning: 'M12 4l10 16H2zM12 10v4M12 17v.1',
  info: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5M12 8v.1',
  check: 'M5 12.5l4.5 4.5L19 7.5',
  close: 'M6 6l12 12M18 6L6 18',
  search: 'M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20',
  previous: 'M14.5 6l-6 6 6 6',
  next: 'M9.5 6l6 6-6 6',
  auto: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 8l7.5-1M12 12.5l9-1M12 17l8-1',
  light: 'M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M17.6 17.6L19 19M5 19l1.4-1.4M17.6 6.4L19 5',
  dark: 'M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5',
  leave: 'M10 4H5v16h5M15 8l4 4-4 4M19 12H9',
  lock: 'M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3',
};

export const classNames = {
  'failed-job': 'Failed job',
  'bad-message': 'Bad message',
  'unknown-job': 'Unknown job',
  'lost-leases': 'Lost leases',
  'external': 'External',
};

export const icon = name => h('svg.icon', {viewBox: '0 0 24 24', 'aria-hidden': 'true'}, h('path', {d: icons[name]}));

// A button that is off takes no click, but unlike a disabled one it keeps the focus. One that is
// busy is off, with a spinner.
export const button = (label, onclick, {icon: name, busy = false, off = false, ...attributes} = {}) =>
  h('button.button', {type: 'button', onclick, 'aria-disabled': String(busy || off), ...attributes}, busy ? h('span.spinner') : name && icon(name), label);

export const submitButton = (label, options) => button(label, null, {type: 'submit', class: 'primary', ...options});

export const iconButton = (name, label, onclick, {class: kind, ...options} = {}) =>
  button(null, onclick, {icon: name, class: `quiet square ${kind || ''}`, title: label, 'aria-label': label, ...options});

export const heading = (title, lead, ...tools) =>
  h('header.heading', h('div', h('h1', {tabindex: -1}, title), h('p', lead)), h('div.tools', tools));

// scope says whose figure something is.
export const scope = whose => whose === 'queue'
  ? h('span.tag', {title: 'Read from the queue, so it covers every worker'}, 'Whole queue')
  : h('span.tag.accent', {title: 'Counted by this process since it started; other workers have their own'}, 'This process');

export function classTag(name) {
  return Object.hasOwn(classNames, name) ? h('span.tag', {class: name}, classNames[name]) : h('span.tag', name.slice(0, 20) || 'No class');
}

export const jobName = name => name ? h('span.job', {title: name}, name) : h('span.muted', 'No job name');

export const time = at => at ? h('time', {title: date(at)}, relative(at, now())) : h('span.muted', '–');

export const notice = (kind, text, ...tools) =>
  h('div.notice', {class: kind, role: kind === 'bad' ? 'alert' : null}, icon({bad: 'warning', good: 'check'}[kind] ?? 'info'), h('p', text), tools);

export const empty = (name, title, text, ...tools) => h('div.empty', h('span.emblem', icon(name)), h('h2', title), h('p', text), tools);

export const loading = (text = 'Loading…') => h('div.empty.late', {role: 'status'}, h('span.spinner'), h('p', text));

export const failure = (title, error, retry) =>
  h('div.empty.bad', {role: 'alert'}, h('span.emblem', icon('warning')), h('h2', title), h('p', sentence(error.message)), retry && button('Try again', retry));

export const noWorker = name => empty(name, 'No worker in this process',
  'These figures are kept by each worker. Open the dashboard of a worker to see them.');

// meter is a bar filled to a share from 0 to 1.
export const meter = (share, kind) => h('span.meter', {class: kind, 'aria-hidden': 'true'}, h('span', {style: `width:${share * 100}%`}));

// table lays out rows by columns of {title, cell, kind}. On a narrow screen each row is a card,
// in which the titles label the cells.
export function table(label, columns, rows, rowAttributes = () => ({})) {
  return h('table', {'aria-label': label},
    h('thead', h('tr', columns.map(c => c && h('th', {scope: 'col', class: c.kind}, c.head ?? c.title)))),
    h('tbody', rows.map(row => h('tr', rowAttributes(row),
      columns.map(c => c && h('td', {class: c.kind, 'data-title': c.title}, c.cell(row)))))));
}

export function pager({offset, size, total}, noun, go) {
  const step = (name, label, to, possible) => iconButton(name, label, () => go(to), {off: !possible, 'data-repeatable': true});
  return h('nav.pager', {'aria-label': 'Pages'},
    h('span', `${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${noun}`),
    total > size && [step('previous', 'Previous page', offset - size, offset > 0), step('next', 'Next page', offset + size, offset + size < total)]);
}

export const select = (label, value, options, choose) =>
  h('select', {'aria-label': label, value, onchange: e => choose(e.target.value)}, options.map(([value, text]) => h('option', {value}, text)));

// confirm asks a question, with the focus on the harmless answer.
export function confirm({title, text, detail, action, danger}) {
  const dialog = document.getElementById('confirm');
  return new Promise(resolve => {
    const answer = yes => () => {
      dialog.close();
      resolve(yes);
    };
    sync(dialog, h('div',
      h('h2', {id: 'confirm-title'}, title), detail, h('p', {id: 'confirm-text'}, text),
      h('div.tools', button('Cancel', answer(false), {autofocus: true}), button(action, answer(true), {class: danger ? 'danger solid' : 'primary'}))));
    dialog.oncancel = answer(false);
    dialog.showModal();
  });
}
