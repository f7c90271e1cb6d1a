package io.cacheaside.internal.read;

import io.cacheaside.Entry;

/**
 * An entry with its bytes, so that each thread that shares it can decode a copy of its own.
 *
 * @param committed false if a transaction rolled back during its load: it is for its caller alone
 */
public record EncodedEntry<V>(Entry<V> entry, byte[] data, boolean committed) {}
