import {h} from './dom.js';
import {clock, compact, span} from './format.js';
import {render, store} from './store.js';

// pointed is the chart and the place, from 0 to 1, that the pointer or the arrow keys have picked.
let pointed = null;

function point(title, x) {
  pointed = x == null ? null : {title, x: Math.min(Math.max(x, 0), 1)};
  render();
}

// ceiling is a round number, at least n, whose half is round too.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return [1, 2, 3, 4, 6, 8, 10].map(step => step * unit).find(top => top >= n && top % 2 === 0);
}

// chart draws series of {name, kind, points}, with ended set if the present value is unknown. A point
// is {at, value}, with gap set where nothing is known of the time before it.
export function chart({title, tag, series, format}) {
  const end = store.state.now;
  const first = Math.min(end, ...series.map(s => s.points[0]?.at ?? end));
  const width = Math.min(Math.max(Math.ceil((end - first) / 60e3), 1) * 60e3, store.state.span);
  const place = p => 1 - (end - p.at) / width;
  const top = ceiling(Math.max(0, ...series.flatMap(s => s.points.map(p => p.value))));
  const x = pointed?.title === title ? pointed.x : null;
  const shown = s => x == null ? !s.ended && s.points.at(-1) : s.points.findLast(p => place(p) <= x);

  const draw = s => {
    const runs = [];
    s.points.forEach((p, i) => {
      if (i === 0 || p.gap) runs.push([]);
      runs.at(-1).push([(place(p) * 1000).toFixed(1), (100 - p.value / top * 100).toFixed(1)]);
    });
    if (!s.ended) runs.at(-1)?.push([1000, runs.at(-1).at(-1)[1]]);
    return [
      h('path.area', {class: s.kind, d: runs.map(run => `M${run[0][0]},100L${run.join(' ')}V100z`).join('')}),
      h('path.line', {class: s.kind, d: runs.map(run => `M${run.join(' ')}h0`).join('')}),
    ];
  };
  const onkeydown = e => {
    const step = {ArrowLeft: -0.02, ArrowRight: 0.02}[e.key];
    if (step) point(title, (x ?? 1) + step);
  };
  const onpointermove = e => {
    const box = e.currentTarget.getBoundingClientRect();
    point(title, (e.clientX - box.left) / box.width);
  };
  const leave = () => setTimeout(point, 0, title, null);

  return h('section.card.chart',
    h('header', h('h2', title), tag),
    h('ul.legend', series.map(s => h('li', {class: s.kind}, s.name, h('b', shown(s) ? format(shown(s).value) : '–')))),
    h('div.plot',
      h('div.scale', {'aria-hidden': 'true'}, [top, top / 2, 0].map(n => h('span', compact(n)))),
      h('div.canvas', {tabindex: 0, role: 'img', 'aria-label': `${title} over the last ${span(width)}`, onkeydown, onpointermove, onpointerleave: leave, onblur: leave},
        h('svg', {viewBox: '0 0 1000 100', preserveAspectRatio: 'none'},
          [0, 50, 100].map(y => h('line.grid', {x1: 0, x2: 1000, y1: y, y2: y})),
          series.toReversed().map(draw),
          x != null && h('line.cursor', {x1: x * 1000, x2: x * 1000, y1: 0, y2: 100})),
        series.every(s => s.points.length < 2) && h('span.hint', 'The chart fills in as readings come')),
      h('div.times', h('span', `${span(width)} ago`), h('b', x != null && clock(end - (1 - x) * width)), h('span', 'now'))));
}
