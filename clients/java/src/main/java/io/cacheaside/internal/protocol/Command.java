package io.cacheaside.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** One command of the module, ready to send. */
public record Command(Verb verb, byte[][] args) {
  /** The command's name, after "CACHEASIDE.". */
  public enum Verb {
    GET,
    MGET,
    PEEK,
    SET,
    SETNULL,
    EXTEND,
    RELEASE,
    FAIL,
    INVALIDATE,
    HOLD,
    MARK,
    CHECK,
    PURGE,
    FILTER,
    BUFADD,
    BUFPUT,
    BUFCLAIM,
    BUFSAVED,
    BUFINFO,
    NEAR,
    SYNC,
    SYNCPURGE;

    public final String text = "CACHEASIDE." + name();
    public final byte[] bytes = text.getBytes(UTF_8);
  }

  /** Takes bytes, arrays and collections of arguments, and anything else as its text. */
  public static Command of(Verb verb, Object... args) {
    return new Command(verb, words(args));
  }

  public static byte[][] words(Object... args) {
    List<byte[]> words = new ArrayList<>();
    for (Object arg : args) {
      append(words, arg);
    }
    return words.toArray(byte[][]::new);
  }

  private static void append(List<byte[]> words, Object arg) {
    Objects.requireNonNull(arg, "a key, tag or prefix is null");
    if (arg instanceof byte[] bytes) {
      words.add(bytes);
    } else if (arg instanceof byte[][] many) {
      Collections.addAll(words, many);
    } else if (arg instanceof Collection<?> many) {
      many.forEach(one -> append(words, one));
    } else {
      words.add(arg.toString().getBytes(UTF_8));
    }
  }

  /** The name and its value, or nothing if the value is null. Times are sent as milliseconds. */
  public static List<Object> option(String name, Object value) {
    return value == null
        ? List.of()
        : List.of(name, value instanceof Duration time ? time.toMillis() : value);
  }

  public static List<Object> flag(String name, boolean set) {
    return set ? List.of(name) : List.of();
  }

  public static List<List<String>> each(String name, Collection<String> values) {
    return values.stream().map(value -> List.of(name, value)).toList();
  }

  /** The keys that this command may be granted leases on, in the order of its replies. */
  public List<byte[]> leasedKeys() {
    return switch (verb) {
      case GET -> List.of(args[0]);
      case MGET -> List.of(args).subList(1, 1 + Integer.parseInt(new String(args[0], UTF_8)));
      default -> List.of();
    };
  }

  /**
   * Which argument picks the cluster node. A keyless command goes by its first word, which brings
   * it to some primary and never to a replica.
   */
  public int routingIndex() {
    return verb == Verb.MGET ? 1 : 0;
  }
}
