import {attempt, pending} from './actions.js';
import {h} from './dom.js';
import {sentence} from './format.js';
import {notice, submitButton} from './parts.js';
import {pollNow, post} from './store.js';

let refused = null;

function submit(e) {
  e.preventDefault();
  const input = e.target.elements.token;
  attempt('sign-in', async () => {
    refused = await post('sign-in', {token: input.value}).then(() => null, error => error);
    if (refused) input.select();
    else await pollNow();
  });
}

export const signIn = () => h('main.gate', {'data-key': 'sign-in'}, h('form.card.padded', {method: 'post', onsubmit: submit},
  h('img', {src: 'logo.svg', alt: '', width: 44, height: 44}),
  h('h1', 'Sign in to Millrace'),
  h('div.field', h('label', {for: 'token'}, 'Token'),
    h('input', {id: 'token', type: 'password', required: true, autofocus: true, autocomplete: 'current-password'}),
    h('small', 'The one that this dashboard was started with.')),
  h('div.notices', refused && notice('bad', sentence(refused.message))),
  submitButton(pending('sign-in') ? 'Signing in…' : 'Sign in', {busy: pending('sign-in')})));
