/**
 * Tells Redis of database writes, once their transaction has ended. {@code Writes} holds the keys
 * and makes an {@code Invalidation} for each, which {@code Invalidator} sends and retries. {@code
 * TransactionTracker} finds the thread's {@code TransactionState}, which keeps invalidations and
 * loaded values back until the end.
 */
package io.cacheaside.internal.write;
