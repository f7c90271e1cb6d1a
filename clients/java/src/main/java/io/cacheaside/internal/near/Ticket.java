package io.cacheaside.internal.near;

import io.cacheaside.internal.protocol.Answer;
import io.cacheaside.internal.protocol.Command;

/** One read's right to keep what it finds. It is made just before the read is sent. */
public final class Ticket {
  private final byte[] watcher;
  private final Copies copies;
  private final Holdings holder;
  private final long answersBefore;
  private final long sentNanos = System.nanoTime();

  Ticket(byte[] watcher, Copies copies, Holdings holder, long answersBefore) {
    this.watcher = watcher;
    this.copies = copies;
    this.holder = holder;
    this.answersBefore = answersBefore;
  }

  /** A GET's or MGET's options, with the watcher's name. */
  public byte[][] addTo(byte[][] options) {
    return Command.words(options, "NEAR", watcher);
  }

  /** Keeps a copy, if the answer allows that and no news has overtaken it. */
  public void keep(String key, Answer answer) {
    if (answer.keepMillis() > 0) {
      copies.keep(new Copy(holder, key, answer, sentNanos), answersBefore);
    }
  }
}
