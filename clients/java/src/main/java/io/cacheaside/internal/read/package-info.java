/**
 * Reads through the cache. {@code Reads} hands a {@code Request} to {@code LeasedReads}, or in a
 * view to {@code LeaselessReads}. Both get {@code Answers} from Redis, run {@code Loads}, and use
 * the {@code Fallback} in an outage. {@code NearReads} comes before them all, and needs no request.
 */
package io.cacheaside.internal.read;
