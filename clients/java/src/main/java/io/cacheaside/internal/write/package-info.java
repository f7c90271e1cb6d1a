/**
 * Tells Redis of database writes, once their transaction has ended. {@code Writes} holds the keys
 * and hands an {@code Invalidation} for each to the open {@code Transaction}, or else to {@code
 * Invalidator}. What that cannot send waits in the {@code Backlog}. Both send through {@code
 * Syncs}, which waits for near caches.
 */
package io.cacheaside.internal.write;
