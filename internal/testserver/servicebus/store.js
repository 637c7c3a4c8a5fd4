// The messages of one queue, subscription or dead-letter queue, and their locks.
'use strict';

const crypto = require('node:crypto');
const { render, withProperties } = require('./message');
const { refuse } = require('./refusal');
const { PARTITION_SPAN, Sequence } = require('./sequence');
const { at } = require('./timer');

class Store {
  // Every entry, locked and scheduled ones too, as a peek sees them.
  all = new Sequence();
  locks = new Map();
  receivers = new Set();
  bytes = 0;
  #ready = new Sequence();
  #pumping = false;
  #peeks = 0;
  #cancelResume;

  // A store without deadLetters is itself a dead-letter queue.
  constructor(entity, deadLetters) {
    this.entity = entity;
    this.deadLetters = deadLetters;
  }

  add(entry) {
    this.all.add(entry);
    this.bytes += entry.message.size;
    if (!entry.scheduled) this.offer(entry);
  }

  remove(entry) {
    this.all.remove(entry);
    this.bytes -= entry.message.size;
  }

  // One partition answers, which may be any of those that have an entry from this number on.
  peek(number, count) {
    const partitionOf = (entry) => Math.floor(entry.number / PARTITION_SPAN);
    const heads = [];
    for (let [head] = this.all.from(number, 1); head; [head] = this.all.from((partitionOf(head) + 1) * PARTITION_SPAN, 1)) heads.push(head);
    if (heads.length > 1) this.#peeks++; // the partitions take turns
    const head = heads[this.#peeks % heads.length];
    return head ? this.all.from(head.number, count).filter((entry) => partitionOf(entry) === partitionOf(head)) : [];
  }

  // Takes the credits for a delivery. Without them the receivers hear nothing until there are more.
  mayDeliver(count) {
    const { stalledUntil, credits } = this.entity;
    const stalled = Date.now() < stalledUntil;
    if (!stalled && credits.take(count)) return true;
    this.#cancelResume?.();
    this.#cancelResume = at(stalled ? stalledUntil : credits.renewal, () => this.wake());
    return false;
  }

  // Makes an entry available.
  offer(entry) {
    this.#ready.add(entry);
    this.wake();
  }

  // The entries that a receiver may take.
  readyFor() {
    return this.#ready;
  }

  attach(receiver, accept) {
    if (receiver.wantsSession) throw refuse.notAllowed('A sessionful message receiver cannot be created on an entity that does not require sessions.');
    this.receivers.add(receiver);
    accept();
  }

  // A receiver's locks outlive its link: they can be settled through the management link.
  detach(receiver) {
    this.receivers.delete(receiver);
  }

  wake() {
    if (this.#pumping) return;
    this.#pumping = true;
    setImmediate(() => {
      this.#pumping = false;
      this.pump();
    });
  }

  // Deals messages to the receivers that have credit, one each in turn.
  pump() {
    let turn = [...this.receivers];
    while (turn.length > 0) turn = turn.filter((receiver) => this.#deliverOne(receiver));
    for (const receiver of this.receivers) receiver.finishDrain();
  }

  #deliverOne(receiver) {
    const ready = this.readyFor(receiver);
    const entry = ready.first;
    if (!entry || !receiver.hasCredit() || !this.mayDeliver(1)) return false;
    ready.remove(entry);
    if (this.deadLetters && entry.enqueued + entry.ttl <= Date.now()) {
      this.expire(entry);
      return true;
    }
    const lock = { token: crypto.randomUUID().replaceAll('-', ''), entry, receiver };
    if (receiver.deletes) {
      this.remove(entry);
    } else {
      this.locks.set(lock.token, lock);
      this.hold(lock);
    }
    receiver.deliver(lock.token, render(entry, lock.until));
    this.receivers.delete(receiver);
    this.receivers.add(receiver);
    return true;
  }

  // Starts, or starts again, the time for which a lock lasts.
  hold(lock) {
    lock.cancel?.();
    lock.until = Date.now() + this.entity.settings.LockDuration;
    lock.cancel = at(lock.until, () => this.end(lock, 'abandoned'));
  }

  // A lock whose connection is gone is of no more use, but hides its message until it expires.
  #lock(token) {
    const lock = this.locks.get(token);
    if (!lock || lock.receiver.client.gone) throw refuse.lockLost('The lock supplied is invalid: it expired, or the message was removed.');
    return lock;
  }

  renew(token) {
    const lock = this.#lock(token);
    this.hold(lock);
    return lock.until;
  }

  // The outcome is completed, abandoned, released or suspended (dead-lettered).
  settle(token, outcome, properties) {
    const lock = this.#lock(token);
    if (outcome === 'suspended' && !this.deadLetters) throw refuse.notAllowed('A dead letter cannot be dead-lettered.');
    if (!['completed', 'abandoned', 'released', 'suspended'].includes(outcome)) throw refuse.notImplemented(`This broker has no outcome '${outcome}'.`);
    lock.entry.message = withProperties(lock.entry.message, properties);
    this.end(lock, outcome);
  }

  end(lock, outcome) {
    const { entry } = lock;
    lock.cancel?.();
    this.locks.delete(lock.token);
    if (outcome === 'abandoned') entry.failedDeliveries++;

    if (outcome === 'completed') {
      this.remove(entry);
    } else if (outcome === 'suspended') {
      this.bury(entry);
    } else if (this.deadLetters && entry.failedDeliveries >= this.entity.settings.MaxDeliveryCount) {
      this.bury(entry, {
        DeadLetterReason: 'MaxDeliveryCountExceeded',
        DeadLetterErrorDescription: `Message could not be consumed after ${entry.failedDeliveries} delivery attempts.`,
      });
    } else {
      this.offer(entry);
    }
  }

  // Like the service, the broker notices expiry only when it would deliver.
  expire(entry) {
    if (this.entity.settings.DeadLetteringOnMessageExpiration) {
      this.bury(entry, { DeadLetterReason: 'TTLExpiredException', DeadLetterErrorDescription: 'The message expired and was dead lettered.' });
    } else {
      this.remove(entry);
    }
  }

  bury(entry, properties) {
    this.remove(entry);
    this.deadLetters.add({ ...entry, message: withProperties(entry.message, properties) });
  }
}

module.exports = { Store };
