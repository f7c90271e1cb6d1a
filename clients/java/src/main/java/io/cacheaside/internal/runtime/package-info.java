/** The client's threads, deadlines, counters and log. Nothing here talks to Redis. */
package io.cacheaside.internal.runtime;
