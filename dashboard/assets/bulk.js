// Redrives and deletes: the question before, and the progress after.
import {attempt, pending} from './actions.js';
import {h} from './dom.js';
import {number, plural} from './format.js';
import {button, confirm, iconButton, notice} from './parts.js';
import {post, render, store} from './store.js';

const words = {
  redrive: {verb: 'Redrive', doing: 'Redriving', did: 'Redrove', effect: 'Each goes back on the queue as it was sent, with a fresh failure budget.'},
  delete: {verb: 'Delete', doing: 'Deleting', did: 'Deleted', effect: 'They will never run. This cannot be undone.'},
};

// watched holds the actions that this page started or saw running: it shows how those ended.
const watched = new Set();

const stateOf = queue => store.state.queues.find(q => q.name === queue);
// asked is the action on a queue that the server has yet to answer.
const asked = queue => Object.keys(words).find(action => pending(`${action} ${queue}`));

// mending reports whether a queue has a redrive or delete under way.
export const mending = queue => Boolean(asked(queue) || stateOf(queue)?.bulk?.running);

const send = (action, address, queue, body) => attempt(`${action} ${queue}`, async () => {
  const bulk = await post(address, {queue, ...body});
  watched.add(bulk.id);
  stateOf(queue).bulk = bulk;
});

// mend confirms and starts an action on the letters that which selects. count is null if there may
// be more of them than the page has seen.
export async function mend(action, queue, which, count, detail) {
  const {verb, effect} = words[action];
  const yes = await confirm({
    title: `${verb} ${count == null ? 'all matching dead letters' : plural(count, 'dead letter')}?`,
    text: (count == null ? 'That includes those past the ones listed. ' : '') + (count === 1 ? effect.replace(/^(Each|They)/, 'It') : effect),
    detail, action: verb, danger: action === 'delete',
  });
  if (!yes) return;
  document.getElementById('drawer').close();
  await send(action, 'bulk', queue, {action, expected: count ?? 0, ...which});
  document.querySelector('.busy button')?.focus();
}

function progress({name, bulk}) {
  const where = store.state.queues.length > 1 ? ` in ${name}` : '';
  const action = asked(name);
  if (action) return h('div.notice.busy', h('span.spinner'), h('p', h('b', `${words[action].doing}${where}…`)));
  if (!bulk) return null;
  const {doing, did} = words[bulk.action];
  if (bulk.running) {
    watched.add(bulk.id);
    const stopping = bulk.stopped || pending(`stop ${name}`);
    const of = bulk.expected ? ` of ${number(bulk.expected)}` : '';
    return h('div.notice.busy', h('span.spinner'),
      h('p', h('b', stopping ? 'Stopping' : doing), `${where}: ${number(bulk.done)}${of}`),
      h('progress', {'aria-label': doing, ...bulk.expected ? {max: bulk.expected, value: bulk.done} : {}}),
      !store.state.read_only && button('Stop', () => send('stop', 'stop-bulk', name, {id: bulk.id}), {off: stopping}));
  }
  if (!watched.has(bulk.id)) return null;
  const dismiss = iconButton('close', 'Dismiss', () => {
    watched.delete(bulk.id);
    render();
  });
  const result = `${did} ${plural(bulk.done, 'dead letter')}${where}.`;
  if (bulk.error) return notice('bad', `${result} Then it failed: ${bulk.error}`, dismiss);
  if (bulk.stopped) return notice('', `Stopped. ${result}`, dismiss);
  if (bulk.done < bulk.expected) return notice('', `${result} ${number(bulk.expected - bulk.done)} could not be found: someone else has moved them, or is looking at them.`, dismiss);
  return notice('good', result, dismiss);
}

export const bulkNotices = () => store.state.queues.map(progress);

// forgetBulk clears away the actions that have ended.
export const forgetBulk = () => watched.clear();
