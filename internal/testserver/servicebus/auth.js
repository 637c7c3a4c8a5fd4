// Checks tokens. Every shared access rule has the same key; a rule's name says what it may do.
'use strict';

const crypto = require('node:crypto');
const { refuse } = require('./refusal');

const KEY = 'millrace-test-key';
const ROOT_RULE = 'RootManageSharedAccessKey';
// Stands for an Entra token of an identity that owns the namespace's data.
const ENTRA_TOKEN = 'millrace-test-token';

const RULES = new Map([
  [ROOT_RULE, ['Manage', 'Send', 'Listen']],
  ['Send', ['Send']],
  ['Listen', ['Listen']],
  ['SendListen', ['Send', 'Listen']],
  // Stands for a subscriber's Entra roles, which let it send to its retry queue and not to the topic.
  ['Subscriber', ['SendToQueues', 'Listen']],
]);

// Returns the rights that a token grants.
function rightsOf(token = '') {
  if (token.replace(/^Bearer /, '') === ENTRA_TOKEN) return RULES.get(ROOT_RULE);

  // The signature covers the resource as the client escaped it.
  const fields = Object.fromEntries(token.replace(/^SharedAccessSignature /, '').split('&').map((field) => field.split('=')));
  const signature = crypto.createHmac('sha256', KEY).update(`${fields.sr}\n${fields.se}`).digest('base64');
  if (!RULES.has(fields.skn) || fields.sig?.toLowerCase() !== encodeURIComponent(signature).toLowerCase()) {
    throw refuse.unauthorized('InvalidSignature: the token has an invalid signature.');
  }
  if (fields.se * 1000 < Date.now()) throw refuse.unauthorized('ExpiredToken: the token has expired.');
  return RULES.get(fields.skn);
}

function demand(rights, right) {
  if (!rights?.includes(right)) {
    throw refuse.unauthorized(`Unauthorized access. '${right}' claim(s) are required to perform this operation.`);
  }
}

module.exports = { KEY, ROOT_RULE, demand, rightsOf };
