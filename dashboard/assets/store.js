// What the pages share: the server's state, the address, and the calls that change them.

export const store = {
  state: null,
  // fault is why the last poll failed. Its status is 0 if the server did not answer.
  fault: null,
  // skew is how far the server's clock is ahead of the browser's.
  skew: 0,
};

export const now = () => Date.now() + store.skew;
export const render = () => dispatchEvent(new Event('millrace-render'));
export const pollNow = () => new Promise(done => dispatchEvent(new CustomEvent('millrace-poll', {detail: done})));

// countsOf is a queue's latest counts. It has none if the latest try failed.
export const countsOf = queue => !queue.error && queue.history.at(-1) || {};

// sum adds up one count of several queues. It is null if none can tell.
export function sum(queues, field) {
  const known = queues.map(q => countsOf(q)[field]).filter(n => n != null);
  return known.length ? known.reduce((a, b) => a + b) : null;
}

export function route() {
  const [page, query] = location.hash.replace(/^#\/?/, '').split('?');
  return {page: page || 'overview', params: Object.fromEntries(new URLSearchParams(query))};
}

const query = params => new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();

export const link = (page, params = {}) => `#/${page}?${query(params)}`.replace(/\?$/, '');

async function call(address, options) {
  let response, text;
  try {
    response = await fetch(address, {signal: AbortSignal.timeout(options ? 180e3 : 60e3), ...options});
    text = await response.text();
  } catch {
    throw Object.assign(new Error('the dashboard’s server does not answer'), {status: 0});
  }
  const json = response.headers.get('Content-Type') === 'application/json' ? JSON.parse(text) : null;
  if (response.ok && json) return json;
  throw Object.assign(new Error(json?.error ?? `the server answered with status ${response.status}: reload the page`), {status: response.status});
}

export const get = (name, params = {}) => call(`${name}?${query(params)}`);
export const post = (name, body = {}) => call(name, {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)});

// Resource holds the answer to the latest of a series of reads.
export class Resource {
  data = null;
  error = null;
  loading = false;
  #turn = 0;

  clear() {
    this.data = this.error = null;
  }

  async load(name, params) {
    const turn = ++this.#turn;
    this.loading = true;
    const [data, error] = await get(name, params).then(data => [data, null], error => [null, error]);
    if (turn !== this.#turn) return;
    Object.assign(this, {data, error, loading: false});
    render();
  }
}
