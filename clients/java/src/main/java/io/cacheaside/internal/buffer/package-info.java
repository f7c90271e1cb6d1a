/**
 * A write-behind buffer's worker. The {@code Drainer} talks to Redis, and hands each {@code Batch}
 * to a {@code Store}. Only {@code JdbcStore} and what it uses need spring-jdbc.
 */
package io.cacheaside.internal.buffer;
