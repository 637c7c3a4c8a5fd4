// Pages describe themselves with h(), and sync() makes the document agree. Strings only ever
// become text nodes and attribute values.

const svgTags = new Set(['svg', 'path', 'line']);
const events = ['onclick', 'oninput', 'onchange', 'onsubmit', 'onkeydown', 'onpointermove', 'onpointerleave', 'onblur'];

// Control characters could hide or reorder what an operator reads, so they are spelt out.
const invisible = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;
const visible = text => text.replace(invisible, c => '\\u' + c.charCodeAt(0).toString(16).padStart(4, '0'));

// h('a.button.primary', {href}, children...) makes an element. The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (events.includes(name)) node[name] = e => void value?.(e); // a handler that returned false would cancel its event
    else if (name === 'class') classes.push(value || '');
    else if (name === 'style') node.style.cssText = value;
    else if (name === 'value' || name === 'checked' || name === 'indeterminate') (node.wanted ??= {})[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? '' : value);
  }
  if (classes.length) node.setAttribute('class', classes.join(' ').trim());
  for (const child of children.flat(Infinity)) {
    // What is absent keeps its place, so that its siblings keep their nodes and their focus.
    node.append(child instanceof Node ? child : child === false || child == null ? '' : visible(String(child)));
  }
  return Object.assign(node, node.wanted);
}

// sync changes parent's children to match fresh's, keeping nodes where it can, and with them the
// focus, the selection and the scroll position. Nodes whose data-key differs are not kept.
export function sync(parent, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) old.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) syncElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function syncElement(old, node) {
  for (const {name} of [...old.attributes]) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of events) old[name] = node[name];
  sync(old, node);
  for (const [name, value] of Object.entries(node.wanted ?? {})) if (old[name] !== value) old[name] = value;
}

function drop(e) {
  e.preventDefault();
  e.stopPropagation();
}

// A double click is one click, and a held Enter one press. The rest would act again, or on whatever
// the first has put in its place. Controls that step or toggle take them all.
const repeatable = e => e.target.closest('label, [type=checkbox], [data-repeatable]');
addEventListener('click', e => {
  if (e.target.closest('[aria-disabled=true]') || e.detail > 1 && !repeatable(e)) drop(e);
}, {capture: true});
addEventListener('keydown', e => {
  if (e.key === 'Enter' && e.repeat && !e.target.matches('textarea, [data-repeatable]')) drop(e);
}, {capture: true});
