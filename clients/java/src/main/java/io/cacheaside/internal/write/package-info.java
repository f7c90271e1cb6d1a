/**
 * Tells Redis of database writes, once their transaction has ended. {@code Writes} holds the keys
 * and hands an {@code Invalidation} for each to the open {@code Transaction}, or else to {@code
 * Invalidator}. What that cannot send waits in the {@code Backlog}.
 */
package io.cacheaside.internal.write;
