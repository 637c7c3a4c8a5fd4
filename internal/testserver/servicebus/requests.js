// Answers requests on the $cbs link (tokens) and on an entity's $management link.
'use strict';

const { types } = require('rhea');
const { rightsOf } = require('./auth');
const { parse, render } = require('./message');
const { pathOf } = require('./namespace');
const { refusalOf, refuse } = require('./refusal');

const LONG = 0x81;
const TIMESTAMP = 0x83;
const STRING = 0xb1;
const MAX_PEEK_MESSAGES = 250;
const MAX_PEEK_BYTES = 256 * 1024;

const tokens = (body) => body['lock-tokens'].map((token) => token.toString('hex'));

function sessionOf({ store, body, link }) {
  if (!store.owned) throw refuse.notAllowed('The entity has no sessions.');
  return store.owned(body['session-id'], link?.name);
}

// Each operation returns the reply's body, or null for "no content".
const RECEIVING = {
  'renew-lock': ({ store, body }) => ({
    expirations: types.wrap_array(tokens(body).map((token) => new Date(store.renew(token))), TIMESTAMP),
  }),

  'renew-session-lock': (request) => {
    const session = sessionOf(request);
    return { expiration: new Date(request.store.renewSession(session)) };
  },

  'get-session-state': (request) => {
    const { id } = sessionOf(request);
    return { 'session-state': request.store.states.get(id) ?? null };
  },

  'set-session-state': (request) => {
    const { id } = sessionOf(request);
    const state = request.body['session-state'];
    if (state?.length) request.store.states.set(id, state);
    else request.store.states.delete(id);
    return {};
  },

  // A lock token alone does not find a session's message: the request must name the session.
  'update-disposition': ({ store, body, link }) => {
    if (store.owned) sessionOf({ store, body, link });
    const properties = { ...body['properties-to-modify'] };
    if (body['deadletter-reason']) properties.DeadLetterReason = body['deadletter-reason'];
    if (body['deadletter-description']) properties.DeadLetterErrorDescription = body['deadletter-description'];
    for (const token of tokens(body)) store.settle(token, body['disposition-status'], properties);
    return {};
  },

  // A page may be shorter than was asked for, though more messages follow. It is from every session,
  // unless the request names one.
  'peek-message': ({ entity, store, body }) => {
    const entries = store.peek(body['from-sequence-number'], Math.min(body['message-count'], MAX_PEEK_MESSAGES))
      .filter(({ message }) => !body['session-id'] || message.session === body['session-id']);
    const messages = [];
    let bytes = 0;
    for (const entry of entries) {
      if (bytes > MAX_PEEK_BYTES) break;
      messages.push({ message: render(entry) });
      bytes += entry.message.size;
    }
    entity.credits.spend(Math.max(messages.length, 1));
    return messages.length > 0 ? { messages } : null;
  },

  'get-message-sessions': ({ store, body: { skip, top } }) => {
    const ids = store.sessionIds?.().slice(skip, skip + top) ?? [];
    return ids.length > 0 ? { skip: types.wrap_int(skip + ids.length), 'sessions-ids': types.wrap_array(ids, STRING) } : null;
  },
};

const SENDING = {
  'schedule-message': ({ entity, body }) => ({
    'sequence-numbers': types.wrap_array(entity.send(body.messages.map(({ message }) => parse(message))), LONG),
  }),

  'cancel-scheduled-message': ({ entity, body }) => {
    for (const number of body['sequence-numbers']) entity.unschedule(number);
    return {};
  },
};

function manage(client, address, { application_properties: properties, body }) {
  const name = properties.operation.replace('com.microsoft:', '');
  const sends = name in SENDING;
  const { entity, store } = client.namespace.resolve(address);
  const operation = sends ? SENDING[name] : store && RECEIVING[name];
  if (!operation) throw refuse.notImplemented(`This broker has no operation '${name}' on a ${entity.kind}.`);
  client.demand(address, sends ? 'Send' : 'Listen');
  entity.admit(sends ? 'Send' : 'Receive');

  const link = client.links.get(properties['associated-link-name']);
  link?.idle.refresh();
  return operation({ entity, store, body, link });
}

function putToken(client, { application_properties: properties, body }) {
  client.rights.set(pathOf(properties.name), rightsOf(body));
  return {};
}

// Returns the reply to a request.
function reply(client, address, request) {
  const isToken = address === '$cbs';
  let body;
  const refusal = refusalOf(() => {
    body = isToken ? putToken(client, request) : manage(client, address, request);
  });
  const status = types.wrap_int(refusal?.status ?? (body ? 200 : 204));
  const description = refusal?.message ?? 'OK';
  const properties = isToken
    ? { 'status-code': status, 'status-description': description }
    : { statusCode: status, statusDescription: description };
  if (refusal) properties[isToken ? 'error-condition' : 'errorCondition'] = types.wrap_symbol(refusal.condition);
  return { correlation_id: request.message_id, application_properties: properties, body };
}

module.exports = { reply };
