/**
 * Carries commands to Redis. Other packages use only {@code Link} and what it hands out.
 *
 * <p>{@code Link} makes a {@code Batch} of the commands, which asks the {@code Topology} for each
 * one's {@code Node}. A {@code Discovery} keeps the topology up to date. The node has the {@code
 * Breaker} and picks a {@code Connection}, which times out each {@code Pipeline} that it writes to
 * its {@code Socket}. Only that socket and the {@code Driver} that opens it know whether Lettuce,
 * Jedis or Redisson is in use.
 */
package io.cacheaside.internal.connection;
