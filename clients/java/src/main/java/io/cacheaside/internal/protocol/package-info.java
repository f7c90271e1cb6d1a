/**
 * The module's commands and replies as values, with no I/O. A {@code Command} ends in a {@code
 * Reply}, which holds fields or an error. The five fields that a read gives for one key are an
 * {@code Answer}. An error that will pass by itself is an {@code Outage}.
 */
package io.cacheaside.internal.protocol;
