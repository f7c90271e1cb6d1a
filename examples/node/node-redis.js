import { createClient, createClientPool } from "redis";
import { demo, url } from "./demo.js";

const client = createClient({ url });
// Write-backs never need this pool, so it can fill up without a deadlock.
const waiting = createClientPool({ url }, { maximum: 64, acquireTimeout: 15000 });
await Promise.all([client.connect(), waiting.connect()]);

const redis = {
  send: (args) => client.sendCommand(args),
  block: (args) => waiting.sendCommand(args),
};

await demo("node-redis", redis);
await Promise.all([client.close(), waiting.close()]);
