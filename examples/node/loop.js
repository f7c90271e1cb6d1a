/** There is no value, and the source must not be asked for one: answer 503. */
export class Unavailable extends Error {}

/**
 * Returns the key's value, from `load` if need be. Both give a string, or null for "no such row".
 *
 * `redis.send(args)` runs a command on the shared socket. `redis.block(args)` runs one on a socket
 * that nothing else is using: on the shared one it would hold up the write that it waits for.
 */
export async function get(redis, key, load) {
  let [status, value, token] = await redis.send(["CACHEASIDE.GET", key]);
  if (status === "wait") {
    [status, value, token] = await redis.block(["CACHEASIDE.GET", key, "BLOCK", "15000"]);
  }
  if (status === "wait" || status === "unavailable") throw new Unavailable(`${key}: ${status}`);
  if (token === null) return value;

  try {
    value = await load();
  } catch (error) {
    await redis.send(["CACHEASIDE.FAIL", key, token]).catch(console.error);
    throw error;
  }
  // Stored or fenced, the value is right for this caller. The token stays a string: it has 63 bits.
  const write = value === null ? ["CACHEASIDE.SETNULL", key] : ["CACHEASIDE.SET", key, value];
  await redis.send([...write, "TOKEN", token]).catch(console.error);
  return value;
}
