// The Standard tier's allowance: so many credits a second for the whole namespace. A message that
// is sent, received or peeked takes one, and a management call takes ten.
'use strict';

const { refuse } = require('./refusal');

const PERIOD_MS = 1000;
const THROTTLED = 'The request was terminated because the entity is being throttled. Error code: 50009. Please wait 2 seconds and try again.';

class Credits {
  #left = 0;
  renewal = 0;

  constructor(allowance) {
    this.allowance = allowance;
  }

  // Reports whether any credit was left. The call that takes the last one may overdraw.
  take(count) {
    if (Date.now() >= this.renewal) {
      this.renewal = Date.now() + PERIOD_MS;
      this.#left = this.allowance;
    }
    if (this.#left <= 0) return false;
    this.#left -= count;
    return true;
  }

  spend(count) {
    if (!this.take(count)) throw refuse.busy(THROTTLED);
  }
}

module.exports = { Credits, THROTTLED };
