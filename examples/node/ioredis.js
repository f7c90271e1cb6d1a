import Redis from "ioredis";
import { demo, url } from "./demo.js";

const client = new Redis(url);

const redis = {
  send: (args) => client.call(...args),
  async block(args) {
    const own = client.duplicate();
    try {
      return await own.call(...args);
    } finally {
      own.disconnect();
    }
  },
};

await demo("ioredis", redis);
client.disconnect();
