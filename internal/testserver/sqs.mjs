// fauxqs on loopback; its own command binds every interface.
import { buildApp } from "fauxqs";
import { SqsQueue } from "./node_modules/fauxqs/dist/sqs/sqsStore.js";

// fauxqs gives a receive one message of each FIFO group. SQS fills the batch from one group before
// it turns to the next, in the order of sending, and stops at a message that is still hidden.
const takeOne = SqsQueue.prototype.dequeueFifo;
SqsQueue.prototype.dequeueFifo = function (max, ...rest) {
  this.processTimers();
  const place = (message) => Number(message.sequenceNumber);
  const firstHidden = new Map();
  for (const { message } of this.inflightMessages.values()) {
    firstHidden.set(message.messageGroupId, Math.min(firstHidden.get(message.messageGroupId) ?? Infinity, place(message)));
  }
  const taken = [];
  for (const [group, waiting] of this.fifoMessages) {
    if (taken.length === max) break;
    waiting.sort((a, b) => place(a) - place(b));
    while (taken.length < max && waiting.length > 0 && place(waiting[0]) < (firstHidden.get(group) ?? Infinity)) {
      const onlyThisGroup = { fifoMessages: new Map([[group, waiting]]), fifoLockedGroups: new Map(), processTimers() {} };
      for (const message of takeOne.call(Object.setPrototypeOf(onlyThisGroup, this), 1, ...rest)) {
        taken.push(message);
        this.fifoLockedGroups.set(group, (this.fifoLockedGroups.get(group) ?? 0) + 1);
      }
    }
    if (waiting.length === 0) this.fifoMessages.delete(group);
  }
  return taken;
};

console.log(await buildApp({ logger: false }).listen({ host: "127.0.0.1", port: 0 }));
