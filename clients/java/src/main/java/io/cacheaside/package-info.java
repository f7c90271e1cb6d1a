/**
 * The client's API. Start at {@link io.cacheaside.Cacheaside}, which announces writes and makes the
 * {@link io.cacheaside.Region} that values are read through.
 */
package io.cacheaside;
