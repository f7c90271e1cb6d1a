/** Builds existence filters on every primary, and keeps them alive. */
package io.cacheaside.internal.filter;
