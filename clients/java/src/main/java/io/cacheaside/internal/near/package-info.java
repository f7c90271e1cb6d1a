/**
 * Copies of values in this process. {@code Watchers} opens a {@code Watcher} on each primary, whose
 * polls bring the news that drops {@code Copies}. {@code Loading} knows which threads must use
 * none.
 */
package io.cacheaside.internal.near;
