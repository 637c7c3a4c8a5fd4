// What an operator asks the server to do: one request at a time for each action, and its result.
import {sentence} from './format.js';
import {iconButton, notice} from './parts.js';
import {pollNow, render} from './store.js';

const underWay = new Set();
// results holds the notice of each action's latest end, as [kind, text].
const results = new Map();

export const pending = action => underWay.has(action);

// attempt runs work, unless the action is pending. The text that work returns, or its error,
// becomes a notice.
export async function attempt(action, work) {
  if (pending(action)) return;
  underWay.add(action);
  results.delete(action);
  render();
  try {
    const text = await work();
    if (text) results.set(action, ['good', text]);
  } catch (error) {
    results.set(action, ['bad', sentence(error.message) + (error.status === 0 ? ' It may or may not have done what you asked.' : '')]);
  }
  underWay.delete(action);
  render();
  pollNow();
}

export const resultNotices = () => [...results].map(([action, [kind, text]]) => notice(kind, text, iconButton('close', 'Dismiss', () => {
  results.delete(action);
  render();
})));

export const forgetResults = () => results.clear();
