/**
 * Finds out what a caller may have seen of the source already. {@code Views} looks at the thread's
 * transactions and sessions, and {@code ReactiveViews} at a subscriber's.
 */
package io.cacheaside.internal.view;
