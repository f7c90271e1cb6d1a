import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { get, Unavailable } from "./loop.js";

export const url = process.env.REDIS_URL ?? "redis://127.0.0.1:6379";

/** Puts the loop through its cases, and throws if one goes wrong. */
export async function demo(name, redis) {
  const prefix = `example:${randomUUID()}:`;
  const read = (key, load = () => assert.fail("reached the source")) =>
    get(redis, prefix + key, load);

  let loads = 0;
  const slow = () => setTimeout(100, `load ${++loads}`);
  const values = await Promise.all(Array.from({ length: 50 }, () => read("hot", slow)));
  assert.deepEqual(values, Array(50).fill("load 1"));

  assert.equal(await read("absent", () => null), null);
  assert.equal(await read("absent"), null);

  await read("raced", async () => {
    await redis.send(["CACHEASIDE.INVALIDATE", prefix + "raced"]);
    return "old";
  });
  assert.equal(await read("raced", () => "new"), "new");

  await assert.rejects(
    read("broken", () => Promise.reject(new RangeError())),
    RangeError,
  );
  assert.equal((await redis.send(["CACHEASIDE.PEEK", prefix + "broken"]))[0], "miss");

  const [, , token] = await redis.send(["CACHEASIDE.GET", prefix + "refused"]);
  await redis.send(["CACHEASIDE.FAIL", prefix + "refused", token, "BACKOFF", "60000"]);
  await assert.rejects(read("refused"), Unavailable);

  console.log(`${name}: ok`);
}
