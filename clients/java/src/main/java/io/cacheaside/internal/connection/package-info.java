/**
 * Carries commands to Redis. Other packages send through {@code Link}, which has the circuit
 * breaker and the limit on blocked reads. Under it, a {@code Driver} adapts Lettuce or Jedis.
 */
package io.cacheaside.internal.connection;
