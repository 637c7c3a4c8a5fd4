import {attempt, pending} from './actions.js';
import {h} from './dom.js';
import {button, empty, heading, select, submitButton} from './parts.js';
import {post, render, store} from './store.js';

const form = {queue: '', job: '', properties: '', delay: ''};
// enqueued is the form as it was last accepted. Submitting it again does nothing, since a quick
// server answers between two presses.
let enqueued = null;
const unchanged = () => JSON.stringify(form) === JSON.stringify(enqueued);

export const prefill = fields => Object.assign(form, {delay: ''}, fields);

function set(name, value) {
  form[name] = value;
  render();
}

const send = () => attempt('enqueue', async () => {
  const sent = {...form};
  const {id} = await post('enqueue', sent);
  enqueued = sent;
  return `Enqueued ${sent.job.trim()} with ID ${id}.`;
});

function submit(e) {
  e.preventDefault();
  if (!unchanged()) send();
}

function field(name, label, hint, tag, attributes) {
  const oninput = e => set(name, e.target.value);
  return h('div.field', h('label', {for: name}, label),
    h(tag, {id: name, value: form[name], oninput, spellcheck: 'false', autocomplete: 'off', autocapitalize: 'off', 'aria-describedby': `${name}-hint`, ...attributes}),
    h('small', {id: `${name}-hint`}, hint));
}

function fields(queues) {
  const {job_names: registered, worker} = store.state;
  const names = new Set([...registered, ...Object.keys(worker?.jobs ?? {})]);
  const typed = form.job.trim();
  const unknown = typed && registered.length > 0 && ![...names].some(name => name.startsWith(typed));
  const onkeydown = e => {
    if (e.key === 'Enter' && (e.ctrlKey || e.metaKey) && !e.repeat) e.currentTarget.requestSubmit();
  };
  const busy = pending('enqueue');
  return h('form.padded', {onsubmit: submit, onkeydown},
    store.state.queues.length > 1 && h('label.field', h('span', 'Queue'), select('Queue', form.queue, queues.map(name => [name, name]), name => set('queue', name))),
    field('job', 'Job', unknown ? 'This process has no job of that name. Another worker may.' : 'The name that it is registered under. Case matters.', 'input', {required: true, list: 'job-names'}),
    h('datalist', {id: 'job-names'}, [...names].map(value => h('option', {value}))),
    field('properties', 'Properties', 'A JSON object, or nothing.', 'textarea', {rows: 9, placeholder: '{"Who": "World"}'}),
    field('delay', 'Delay', 'Like 90s, 15m or 48h. Without one the job is due at once.', 'input'),
    h('div.tools',
      submitButton(busy ? 'Enqueuing…' : 'Enqueue job', {icon: 'enqueue', busy, off: unchanged()}),
      unchanged() && button('Enqueue again', send, {off: busy})));
}

export const enqueue = {
  title: 'Enqueue',
  enter: () => enqueued = null,
  view() {
    const queues = store.state.queues.filter(q => q.can_enqueue).map(q => q.name);
    if (!queues.includes(form.queue)) form.queue = queues[0];
    return [
      heading('Enqueue', 'Put one job on a queue.'),
      queues.length ? h('section.card.narrow', fields(queues)) : h('section.card', empty('lock', 'Jobs cannot be enqueued here',
        store.state.read_only ? 'This dashboard is read-only.' : 'The program gave this dashboard no producer.')),
    ];
  },
};
