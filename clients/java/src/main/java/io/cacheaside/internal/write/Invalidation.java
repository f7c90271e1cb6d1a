package io.cacheaside.internal.write;

import static io.cacheaside.internal.protocol.Command.flag;
import static io.cacheaside.internal.protocol.Command.option;

import io.cacheaside.InvalidationException;
import io.cacheaside.internal.protocol.Command;
import io.cacheaside.internal.protocol.Command.Verb;
import java.time.Duration;
import java.util.Objects;
import java.util.function.Consumer;
import org.springframework.util.Assert;

/** What Redis has to hear once a database write is over. It is not changed once it is shared. */
public final class Invalidation implements Cloneable {
  /** Null for a purge. */
  String key;

  PurgeNames purge;
  boolean soft;
  Long version;

  /** The hold that this ends. */
  byte[] hold;

  /** How long a hold lasts that is sent in place of an INVALIDATE. */
  Duration holdFor;

  /** The new value, which its version orders. */
  Command through;

  Put put;

  /** Runs if it was this invalidation that removed a fresh value. */
  Runnable onRemoval;

  /** Decides what becomes of a failure. It may throw. */
  Consumer<InvalidationException> onFailure;

  /**
   * A new value that is stored only if nobody else has changed the key since a moment.
   *
   * @param store the SET, without what says whether it may store
   * @param since null for FORCE
   * @param exact the moment's mark is from this key's server, and nothing was read before it
   */
  public record Put(byte[] data, Command store, Moment since, boolean exact) {
    boolean needsMark() {
      return since != null && !exact;
    }
  }

  private Invalidation() {}

  public static Invalidation of(String key) {
    return new Invalidation().with(copy -> copy.key = Objects.requireNonNull(key, "key"));
  }

  public static Invalidation of(PurgeNames purge) {
    return new Invalidation().with(copy -> copy.purge = purge);
  }

  public Invalidation soft(boolean is) {
    return with(copy -> copy.soft = is);
  }

  public Invalidation atVersion(Long number) {
    Assert.isTrue(number == null || number >= 0, "A version cannot be negative");
    return with(copy -> copy.version = number);
  }

  public Invalidation holdingFor(Duration time) {
    return with(copy -> copy.holdFor = time);
  }

  public Invalidation through(Command store) {
    return with(copy -> copy.through = store);
  }

  public Invalidation putting(Put value) {
    return with(copy -> copy.put = value);
  }

  public Invalidation onFailure(Consumer<InvalidationException> handler) {
    return with(copy -> copy.onFailure = handler);
  }

  public Invalidation onRemoval(Runnable listener) {
    return with(copy -> copy.onRemoval = listener);
  }

  Invalidation ending(byte[] token) {
    return with(copy -> copy.hold = token);
  }

  /** With no value to store. */
  Invalidation bare() {
    return through(null).putting(null);
  }

  /** What to send if the write may not have committed, so it names no version. */
  public Invalidation uncommitted() {
    return bare().atVersion(null);
  }

  boolean isPlain() {
    return key != null && !soft && version == null && put == null && through == null;
  }

  /** The command that invalidates and stores nothing. The writer may be null. */
  Command command(Long writer) {
    if (purge != null) {
      return purge.command(soft, writer);
    }
    return holdFor != null
        ? Command.of(Verb.HOLD, key, option("PX", holdFor), option("BY", writer))
        : Command.of(
            Verb.INVALIDATE,
            key,
            flag("SOFT", soft),
            option("VERSION", version),
            option("HOLD", hold),
            option("BY", writer));
  }

  private Invalidation with(Consumer<Invalidation> change) {
    try {
      Invalidation copy = (Invalidation) clone();
      change.accept(copy);
      return copy;
    } catch (CloneNotSupportedException e) {
      throw new AssertionError(e);
    }
  }
}
