// A store whose messages belong to sessions. A receiver locks a whole session, and that lock is
// the only one that runs out.
'use strict';

const { refuse } = require('./refusal');
const { Sequence } = require('./sequence');
const { Store } = require('./store');
const { at } = require('./timer');

class SessionStore extends Store {
  #sessions = new Map();
  // Unlocked sessions that have messages, the longest waiting first.
  #free = new Set();
  // Receivers that wait for any session.
  #waiting = new Map();
  // What receivers have stored with sessions, by ID. It outlives their messages.
  states = new Map();

  #session(id) {
    if (!this.#sessions.has(id)) this.#sessions.set(id, { id, ready: new Sequence(), locks: new Set() });
    return this.#sessions.get(id);
  }

  offer(entry) {
    if (entry.message.session === undefined) {
      this.bury(entry, { DeadLetterReason: 'Session id is null.', DeadLetterErrorDescription: 'A session-enabled entity needs a session identifier.' });
      return;
    }
    const session = this.#session(entry.message.session);
    session.ready.add(entry);
    if (!session.owner) this.#free.add(session);
    this.wake();
  }

  readyFor(receiver) {
    return receiver.session.ready;
  }

  sessionIds() {
    const busy = [...this.#sessions.values()].filter(({ ready, locks }) => ready.size + locks.size > 0).map(({ id }) => id);
    return [...new Set([...busy, ...this.states.keys()])];
  }

  attach(receiver, accept) {
    if (!receiver.wantsSession) throw refuse.notAllowed('It is not possible for an entity that requires sessions to create a non-sessionful message receiver.');
    if (receiver.sessionId === undefined) {
      const cancel = at(Date.now() + receiver.patience, () => receiver.close(refuse.timeout('No session became available in time.')));
      this.#waiting.set(receiver, { accept, cancel });
      this.wake();
      return;
    }
    const session = this.#session(receiver.sessionId);
    if (session.owner) throw refuse.sessionLocked(`The session '${session.id}' is locked by another receiver.`);
    this.#grant(session, receiver, accept);
  }

  // A session that is closed in good order is free at once, and its deliveries do not count.
  // One whose connection broke stays locked until its time is up.
  detach(receiver, { broken }) {
    super.detach(receiver);
    this.#stopWaiting(receiver);
    if (receiver.session?.owner === receiver && !broken) this.#unlock(receiver.session, 'released');
  }

  pump() {
    for (const [receiver, { accept }] of this.#waiting) {
      const [session] = this.#free;
      if (!session || !this.mayDeliver(0)) break;
      this.#stopWaiting(receiver);
      this.#grant(session, receiver, accept);
    }
    super.pump();
  }

  #stopWaiting(receiver) {
    this.#waiting.get(receiver)?.cancel();
    this.#waiting.delete(receiver);
  }

  #grant(session, receiver, accept) {
    this.#free.delete(session);
    session.owner = receiver;
    receiver.session = session;
    this.receivers.add(receiver);
    this.#extend(session);
    accept(session);
  }

  #extend(session) {
    session.cancel?.();
    session.until = Date.now() + this.entity.settings.LockDuration;
    session.cancel = at(session.until, () => {
      const { owner } = session;
      this.#unlock(session, 'abandoned');
      owner.close(refuse.sessionLost('The session lock has expired.'));
    });
  }

  #unlock(session, outcome) {
    session.cancel();
    session.owner = undefined;
    for (const lock of session.locks) this.end(lock, outcome);
    if (session.ready.size > 0) this.#free.add(session);
    else this.#sessions.delete(session.id);
    this.wake();
  }

  // Returns a session that this link has locked.
  owned(id, linkName) {
    const session = this.#sessions.get(id);
    if (!session?.owner || session.owner.name !== linkName) throw refuse.sessionLost('The session lock was lost.');
    return session;
  }

  renewSession(session) {
    this.#extend(session);
    return session.until;
  }

  renew() {
    throw refuse.notAllowed("A session's message has no lock of its own: renew the session.");
  }

  hold(lock) {
    lock.until = lock.receiver.session.until;
    lock.receiver.session.locks.add(lock);
  }

  end(lock, outcome) {
    lock.receiver.session.locks.delete(lock);
    super.end(lock, outcome);
  }

  // When one message of a session expires, the rest go with it.
  expire(entry) {
    super.expire(entry);
    const { ready } = this.#session(entry.message.session);
    for (const other of ready.from(0, Infinity)) {
      ready.remove(other);
      super.expire(other);
    }
  }
}

module.exports = { SessionStore };
