package io.cacheaside.internal.write;

import io.cacheaside.internal.protocol.Command;

/**
 * What Redis has to hear once a database write is over.
 *
 * @param key null for a purge
 * @param always what to send if the write may not have committed, so it names no version
 * @param onCommit what to send in its place if it did
 * @param through the new value, or null
 */
public record Invalidation(String key, Command always, Command onCommit, Command through) {
  public Invalidation(String key, Command always) {
    this(key, always, always, null);
  }
}
