// A list of entries in the order of their sequence numbers. Changes near either end are cheap at
// any length, and those are the ones that a queue makes.
'use strict';

const PARTITION_SPAN = 2 ** 48;

class Sequence {
  #items = [];
  #head = 0;

  get size() {
    return this.#items.length - this.#head;
  }

  get first() {
    return this.#items[this.#head];
  }

  // Returns up to count entries, starting at a sequence number.
  from(number, count) {
    const at = this.#search(number);
    return this.#items.slice(at, at + count);
  }

  add(entry) {
    const at = this.#search(entry.number);
    if (this.#head > 0 && this.#nearHead(at)) {
      this.#items.copyWithin(this.#head - 1, this.#head, at);
      this.#items[at - 1] = entry;
      this.#head--;
    } else {
      this.#items.splice(at, 0, entry);
    }
  }

  remove(entry) {
    const at = this.#search(entry.number);
    if (this.#nearHead(at)) {
      this.#items.copyWithin(this.#head + 1, this.#head, at);
      this.#items[this.#head++] = undefined;
    } else {
      this.#items.splice(at, 1);
    }
    if (this.#head > 1024 + this.size) {
      this.#items = this.#items.slice(this.#head);
      this.#head = 0;
    }
  }

  #nearHead(at) {
    return at - this.#head < this.size / 2;
  }

  #search(number) {
    let low = this.#head;
    let high = this.#items.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#items[middle].number < number) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

module.exports = { PARTITION_SPAN, Sequence };
