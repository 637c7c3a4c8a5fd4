// A job as an HTTP endpoint: properties in the body, and the outcome in the status.
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

const key = Buffer.from(process.env.NOTIFY_SECRET.replace(/^whsec_/, ""), "base64");

// Any Standard Webhooks library does the same.
function signed(headers, body) {
  const { "webhook-id": id, "webhook-timestamp": timestamp } = headers;
  const mac = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(body);
  const wanted = Buffer.from(`v1,${mac.digest("base64")}`);
  // There are several while one secret replaces another.
  const given = (headers["webhook-signature"] ?? "").split(" ").map((signature) => Buffer.from(signature));
  const recent = Math.abs(Date.now() / 1000 - timestamp) < 300;
  return recent && given.some((one) => one.length === wanted.length && timingSafeEqual(one, wanted));
}

async function notify(request) {
  const body = await buffer(request);
  if (!signed(request.headers, body)) return [401, "the signature is wrong"];
  const { Who } = JSON.parse(body);
  if (!Who) return [422, "the job has no Who"];
  console.log(`Hello, ${Who}! (attempt ${request.headers["millrace-attempt"]})`);
  return [200, "done"];
}

const server = createServer(async (request, response) => {
  const [status, text] = await notify(request).catch((error) => [500, error.message]);
  response.writeHead(status).end(text);
});
server.listen(process.env.PORT ?? 8080, "127.0.0.1", () => console.log(`listening on port ${server.address().port}`));
