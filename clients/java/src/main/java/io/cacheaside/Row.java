package io.cacheaside;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheaside.internal.runtime.Logging;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import org.springframework.util.Assert;

/**
 * What a buffer's worker has to save for one id. Asking for what the row does not have throws an
 * IllegalArgumentException, which makes it a dead row.
 */
public final class Row {
  /** Which of a buffer's writes made the row. */
  public enum Kind {
    ADD,
    PUT
  }

  private final byte[] id;
  private final Kind kind;
  private final byte[] value;
  private final Runnable check;

  /** The value of an add is its sum, in decimal. */
  public Row(byte[] id, Kind kind, byte[] value) {
    this(id.clone(), kind, value.clone(), () -> {});
  }

  private Row(byte[] id, Kind kind, byte[] value, Runnable check) {
    this.id = id;
    this.kind = kind;
    this.value = value;
    this.check = check;
  }

  /** The same row, which runs the check before it gives its id or value. */
  Row checkedBy(Runnable newCheck) {
    return new Row(id, kind, value, newCheck);
  }

  public String id() {
    return text(id);
  }

  /** For an id that is not UTF-8, which another client may have written. */
  public byte[] idBytes() {
    check.run();
    return id.clone();
  }

  public Kind kind() {
    return kind;
  }

  /** What to add. */
  public long sum() {
    Assert.isTrue(kind == Kind.ADD, "The row is a put, and has no sum");
    return Long.parseLong(text(value));
  }

  /** The text that was put last. */
  public String value() {
    Assert.isTrue(kind == Kind.PUT, "The row is an add, and has no value");
    return text(value);
  }

  /** The bytes that were put last, or the sum in decimal. */
  public byte[] valueBytes() {
    check.run();
    return value.clone();
  }

  private String text(byte[] bytes) {
    check.run();
    try {
      return UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString();
    } catch (CharacterCodingException e) {
      throw new IllegalArgumentException("The row is not UTF-8", e);
    }
  }

  @Override
  public String toString() {
    return kind + " " + Logging.quote(new String(id, UTF_8));
  }
}
