/**
 * Reads through the cache. {@code Reads} asks Redis, and then serves the value, waits, or hands its
 * lease to {@code Loads}, which runs the loader and stores the result. {@code LeaselessReads} is
 * for callers that may never store, and {@code Fallback} for an outage. {@code Coalescer} lets
 * threads share a wait or a load.
 */
package io.cacheaside.internal.read;
