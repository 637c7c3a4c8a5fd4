// Serves an AMQP connection: turns rhea's events into calls on links and requests.
'use strict';

const rhea = require('rhea');
const { demand } = require('./auth');
const { ReceiveLink, SendLink } = require('./links');
const { pathOf } = require('./namespace');
const { refusalOf } = require('./refusal');
const { reply } = require('./requests');
const wire = require('./wire');

const OPTIONS = { autoaccept: false, autosettle: false, reconnect: false, max_frame_size: 65536, session_buffer_size: 8192 };

const container = rhea.create_container();
container.sasl_server_mechanisms.enable_anonymous();

const isForRequests = (address) => address === '$cbs' || address.endsWith('/$management');

// One connection, and what its tokens allow.
class Client {
  links = new Map();
  replyLinks = new Map();
  rights = new Map();
  gone = false;

  constructor(namespace, socket) {
    this.namespace = namespace;
    this.socket = socket;
  }

  demand(address, right) {
    const path = pathOf(address);
    const rights = this.rights.get(path);
    const sendsToQueue = right === 'Send' && rights?.includes('SendToQueues') && this.namespace.find(path)?.kind === 'Queue';
    if (!sendsToQueue) demand(rights, right);
  }

  openRequestLink(link) {
    wire.grantAttach(link);
    if (link.is_sender()) this.replyLinks.set(replyAddress(link), link);
  }

  closeLink(link) {
    this.links.get(link.name)?.close();
    if (link.is_sender()) this.replyLinks.delete(replyAddress(link));
  }

  take({ receiver, message: bytes, delivery }) {
    const { address } = receiver.target;
    if (isForRequests(address)) {
      wire.answerDelivery(delivery);
      const request = wire.decode(bytes);
      this.replyLinks.get(request.reply_to)?.send(reply(this, address, request));
      return;
    }
    const link = this.links.get(receiver.name);
    // A transfer that crossed our detach has no outcome: the client learns of the detach instead.
    if (link) wire.answerDelivery(delivery, refusalOf(() => link.take(bytes, delivery.format)));
    else delivery.settled = true;
  }

  end({ broken }) {
    this.gone = true;
    for (const link of this.links.values()) link.forget({ broken });
  }
}

// The Go SDK names a reply link by its target, and the JavaScript SDK's token link by its name.
const replyAddress = (link) => link.target?.address ?? link.name;

function acceptAmqp(namespace, socket) {
  const client = new Client(namespace, socket);
  const connection = container.create_connection(OPTIONS);
  const wake = (sender) => client.links.get(sender.name)?.store.wake();
  const handlers = {
    session_open: ({ session }) => wire.adoptSession(session),
    session_close: ({ session }) => session.each_link((link) => client.closeLink(link)),
    // rhea names a link by our role, which is the opposite of the client's.
    receiver_open: ({ receiver }) => (isForRequests(receiver.target.address) ? client.openRequestLink(receiver) : new SendLink(client, receiver)),
    sender_open: ({ sender }) => (isForRequests(sender.source.address) ? client.openRequestLink(sender) : new ReceiveLink(client, sender)),
    receiver_close: ({ receiver }) => client.closeLink(receiver),
    sender_close: ({ sender }) => client.closeLink(sender),
    sendable: ({ sender }) => wake(sender),
    sender_draining: ({ sender }) => {
      const link = client.links.get(sender.name);
      if (link) link.draining = true;
      wake(sender);
    },
    message: (context) => client.take(context),
    connection_close: () => client.end({ broken: false }),
    disconnected: () => socket.destroy(),
    error: (error) => console.error('servicebus:', error),
    // Like the service, rhea hangs up. The Go SDK earns this when it is cancelled while it connects.
    protocol_error: (error) => console.error('servicebus: closing a connection:', error.message),
  };
  for (const [event, handler] of Object.entries(handlers)) connection.on(event, handler);
  socket.on('close', () => client.end({ broken: true }));
  wire.gatherWrites(socket);
  connection.accept(socket);
}

module.exports = { acceptAmqp };
