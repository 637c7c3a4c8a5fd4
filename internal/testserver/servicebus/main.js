// A Service Bus broker for tests. It follows the service's documentation for the Standard tier,
// and keeps everything in memory. It listens on a free loopback port, or on the one given as its
// argument, and prints its connection string. With --credits=1000 it throttles as that tier does.
'use strict';

const http = require('node:http');
const net = require('node:net');
const { parseArgs } = require('node:util');
const { serveAdmin } = require('./admin');
const { KEY, ROOT_RULE } = require('./auth');
const { acceptAmqp } = require('./connections');
const { Credits } = require('./credits');
const { Namespace } = require('./namespace');

const { values, positionals: [port = 0] } = parseArgs({ options: { credits: { type: 'string' } }, allowPositionals: true });
const namespace = new Namespace(new Credits(Number(values.credits ?? Infinity)));
const admin = http.createServer((request, response) => serveAdmin(namespace, request, response));

// One port serves both protocols, so that a connection string is all that a client needs and one
// proxy sees everything. An AMQP client's first byte is "A", which starts no method that we serve.
const server = net.createServer({ noDelay: true }, (socket) => {
  socket.on('error', () => socket.destroy());
  socket.once('data', (first) => {
    socket.pause();
    socket.unshift(first);
    if (first[0] === 'A'.charCodeAt(0)) acceptAmqp(namespace, socket);
    else admin.emit('connection', socket);
    socket.resume();
  });
});

server.listen(Number(port), '127.0.0.1', () => {
  const endpoint = `sb://127.0.0.1:${server.address().port}`;
  console.log(`Endpoint=${endpoint};SharedAccessKeyName=${ROOT_RULE};SharedAccessKey=${KEY};UseDevelopmentEmulator=true`);
});
