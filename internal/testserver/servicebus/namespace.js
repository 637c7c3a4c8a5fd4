// The entities, by path. Paths ignore case.
'use strict';

const { Entity } = require('./entity');
const { refuse } = require('./refusal');

const PATH = /^(?=.{1,260}$)[a-z0-9]([\w./-]*[a-z0-9])?$/i;
const SUBSCRIPTION_NAME = /^(?=.{1,50}$)[a-z0-9]([\w.-]*[a-z0-9])?$/i;
const SUBSCRIPTION_PATH = /^(.+)\/subscriptions\/(.+)$/i;

// Returns the path in an address, which may be a whole URL.
function pathOf(address) {
  return address.replace(/^\w+:\/\/[^/]+\//, '').toLowerCase();
}

class Namespace {
  #entities = new Map();

  constructor(credits) {
    this.credits = credits;
  }

  find(path) {
    return this.#entities.get(path.toLowerCase());
  }

  get(path) {
    const entity = this.find(path);
    if (!entity) throw refuse.notFound(`The messaging entity '${path}' could not be found.`);
    return entity;
  }

  // Returns the entity at a link's address, and the store there: its own or its dead letters.
  resolve(address) {
    const [, path, dead] = /^(.*?)(\/\$deadletterqueue)?(\/\$management)?$/s.exec(pathOf(address));
    const entity = this.get(path);
    return { entity, store: dead ? entity.deadLetters : entity.store };
  }

  create(kind, path, settings) {
    const [, topicPath, name] = SUBSCRIPTION_PATH.exec(path) ?? [];
    const legal = kind === 'Subscription' ? name && SUBSCRIPTION_NAME.test(name) : !name && PATH.test(path) && !path.includes('//');
    if (!legal) throw refuse.argument(`'${path}' is not a legal name for a ${kind}.`);
    if (this.find(path)) throw refuse.exists(`The messaging entity '${path}' already exists.`);

    const entity = new Entity(kind, path, settings, this.credits);
    if (kind === 'Subscription') {
      entity.topic = this.get(topicPath);
      if (entity.topic.kind !== 'Topic') throw refuse.argument(`'${topicPath}' is not a topic.`);
      entity.topic.subscriptions.add(entity);
    }
    this.#entities.set(path.toLowerCase(), entity);
    return entity;
  }

  delete(entity) {
    for (const subscription of entity.subscriptions) this.delete(subscription);
    for (const number of entity.scheduled.keys()) entity.unschedule(number);
    entity.topic?.subscriptions.delete(entity);
    this.#entities.delete(entity.path.toLowerCase());
    entity.closeLinks(refuse.notFound(`The messaging entity '${entity.path}' was deleted.`));
  }
}

module.exports = { Namespace, pathOf };
