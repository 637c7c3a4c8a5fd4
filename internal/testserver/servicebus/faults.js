// Faults that a test can ask for on one entity, with POST /ENTITY?fault=NAME. Those with &ms=N last
// for N milliseconds.
//
//   throttle&ms=N    delivers nothing, and refuses every other call as busy
//   stall&ms=N       delivers nothing, and answers every other call
//   busy-admin&ms=N  refuses management calls as busy
//   expire&ms=N      refuses links and their calls, as if every token had expired
//   omit&xml=NAME    leaves an element out of the entity's description; no name ends that
//   detach           detaches the entity's links, as the service does when they are idle
//   disconnect       breaks every connection that has a link to the entity
'use strict';

const { refuse } = require('./refusal');

function injectFault(entity, parameters) {
  const until = Date.now() + Number(parameters.get('ms'));
  switch (parameters.get('fault')) {
    case 'throttle':
      Object.assign(entity, { busyUntil: until, stalledUntil: until, adminBusyUntil: until });
      break;
    case 'stall':
      entity.stalledUntil = until;
      break;
    case 'busy-admin':
      entity.adminBusyUntil = until;
      break;
    case 'expire':
      entity.expiredUntil = until;
      break;
    case 'omit':
      entity.omitted = parameters.get('xml');
      break;
    case 'detach':
      entity.closeLinks(refuse.idle('The link was force detached by the broker.'));
      break;
    case 'disconnect':
      for (const link of entity.links) link.client.socket.destroy();
      break;
    default:
      throw refuse.argument('There is no such fault.');
  }
  entity.store?.wake();
  entity.deadLetters?.wake();
}

module.exports = { injectFault };
