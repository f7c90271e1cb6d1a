package io.cacheaside;

import static io.cacheaside.Markdown.decimal;
import static io.cacheaside.Markdown.header;
import static io.cacheaside.Markdown.row;

import io.cacheaside.internal.runtime.Deadline;
import java.io.IOException;
import java.io.Serializable;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.unit.DataSize;

/** Prints Markdown tables of the near cache beside Caffeine and Redisson's RLocalCachedMap. */
final class NearBench {
  private static final int KEYS = 2048;
  private static final int SMALL = 200;
  private static final int LARGE = 20_000;
  private static final int WRITES = 1000;
  private static final int WARM_UP_WRITES = 6000;
  private static final DataSize ROOMY = DataSize.ofMegabytes(256);
  private static final Duration MEASURE = Duration.ofMillis(1500);
  private static final Duration SILENCE = Duration.ofSeconds(2);
  private static final String REGION = "cacheaside, `Region.near()`";
  private static final String CACHEABLE = "cacheaside, `@Cacheable`";
  private static final String REDISSON = "Redisson `RLocalCachedMap`";

  private final Server server = Server.standalone();

  /** An immutable value. */
  public record Product(long id, String name, BigDecimal price) implements Serializable {}

  /** A mutable one. */
  public static final class Basket implements Serializable {
    private static final long serialVersionUID = 1;
    private final ArrayList<String> items = new ArrayList<>();

    static Basket of(String item) {
      Basket basket = new Basket();
      basket.items.add(item);
      return basket;
    }
  }

  private NearBench() {}

  public static void main(String[] args) throws IOException {
    NearBench bench = new NearBench();
    List<String> goals = new ArrayList<>();
    bench.hits(goals);
    bench.threads();
    bench.staleReads();
    bench.write(goals);
    header("near cache in Java", "measured", "goal");
    goals.forEach(System.out::println);
    System.out.println();
    System.exit(0);
  }

  private void hits(List<String> goals) {
    header(
        "a hit in Java, ns",
        "`Region.near()`",
        "remote",
        "Redisson",
        "Caffeine",
        "`@Cacheable`, near",
        "`@Cacheable`, Caffeine");
    Map<String, Function<String, Object>> kinds = new LinkedHashMap<>();
    kinds.put("text", text -> text);
    kinds.put("immutable record", text -> new Product(42, text, BigDecimal.TEN));
    kinds.put("mutable object", Basket::of);
    for (int bytes : List.of(SMALL, LARGE)) {
      kinds.forEach(
          (kind, make) -> {
            String[] keys = fill(() -> make.apply("x".repeat(bytes)));
            RedisSerializer<?> serializer =
                "text".equals(kind) ? RedisSerializer.string() : RedisSerializer.java();
            List<LocalCache> caches =
                List.of(
                    LocalCache.region(server.port, serializer, true, ROOMY),
                    LocalCache.region(server.port, serializer, false, ROOMY),
                    LocalCache.redisson(server.port),
                    LocalCache.caffeine(),
                    LocalCache.cacheable(server.port, ROOMY),
                    LocalCache.cacheableOnCaffeine());
            int batch = bytes == LARGE && kind.startsWith("mutable") ? 64 : 512;
            double[] nanos =
                Timing.medians(
                    caches.stream()
                        .map(cache -> reads(cache, keys, cache == caches.get(1) ? 1 : batch))
                        .toList(),
                    MEASURE);
            caches.forEach(LocalCache::close);
            row(
                "%s, %d bytes".formatted(kind, bytes),
                DoubleStream.of(nanos).mapToObj(Math::round).toArray());
            if (bytes == SMALL && !kind.startsWith("mutable")) {
              goals.add(
                  goal(
                      "Java, " + kind + ": a near hit is sooner than Redisson's",
                      nanos[2] / nanos[0],
                      "at least 3x"));
              goals.add(
                  goal(
                      "Java, " + kind + ": a near hit is sooner than a remote one",
                      nanos[1] / nanos[0],
                      "at least 200x"));
            }
          });
    }
    System.out.println();
  }

  private void threads() {
    header("million hits a second in Java, text", "1 thread", "2 threads", "gain");
    String[] keys = fill(() -> "x".repeat(SMALL));
    Map<String, IntFunction<LocalCache>> all = contenders();
    // Once it is half full, Caffeine keeps count of what is read.
    all.put(
        REGION + ", three quarters full",
        port ->
            LocalCache.region(port, RedisSerializer.string(), true, DataSize.ofBytes(KEYS * 1100)));
    all.put("Caffeine, `@Cacheable`", port -> LocalCache.cacheableOnCaffeine());
    all.forEach(
        (name, open) -> {
          try (LocalCache cache = open.apply(server.port)) {
            Timing.Work work = reads(cache, keys, KEYS);
            List<double[]> rates =
                IntStream.range(0, 15)
                    .mapToObj(i -> new double[] {rate(work, 1), rate(work, 2)})
                    .toList();
            double one = Timing.median(rates.stream().mapToDouble(pair -> pair[0]));
            double two = Timing.median(rates.stream().mapToDouble(pair -> pair[1]));
            row(name, decimal(one), decimal(two), decimal(two / one) + "x");
          }
        });
    System.out.println();
  }

  /** Millions of calls a second, by all the threads together. */
  private static double rate(Timing.Work work, int threads) {
    Deadline end = Deadline.in(Duration.ofMillis(40));
    long start = System.nanoTime();
    long batches =
        Waits.join(
                Waits.spawn(
                    threads,
                    thread -> {
                      long done = 0;
                      for (; !end.passed(); done++) {
                        Timing.time(work, thread * KEYS / 2 + (int) done * work.batch());
                      }
                      return done;
                    }))
            .stream()
            .mapToLong(done -> done)
            .sum();
    return 1000.0 * batches * work.batch() / (System.nanoTime() - start);
  }

  private void staleReads() throws IOException {
    header(
        "old values in Java",
        "of %d reads, each right after another client's write".formatted(WRITES),
        "ms for which they were served, of %d on a silent connection"
            .formatted(SILENCE.toMillis()));
    for (var contender : contenders().entrySet()) {
      String key = fill(() -> "0")[0];
      try (Proxy proxy = new Proxy(server);
          LocalCache writer = contender.getValue().apply(server.port)) {
        int old = 0;
        try (LocalCache reader = contender.getValue().apply(server.port)) {
          for (int i = 1; i <= WRITES; i++) {
            warm(reader, key);
            old += change(writer, key).equals(reader.read().apply(key)) ? 0 : 1;
          }
        }
        try (LocalCache reader = contender.getValue().apply(proxy.port)) {
          for (int i = 0; i < 100; i++) {
            warm(reader, key);
          }
          proxy.goSilent();
          String value = change(writer, key);
          long start = System.nanoTime();
          long oldNanos = 0;
          while (oldNanos < SILENCE.toNanos() && !value.equals(reader.read().apply(key))) {
            oldNanos = System.nanoTime() - start;
          }
          proxy.release();
          row(contender.getKey(), old, oldNanos / 1_000_000);
        }
      }
    }
    System.out.println();
  }

  private void write(List<String> goals) {
    String key = fill(() -> "0")[0];
    List<LocalCache> clients =
        Stream.generate(() -> contenders().get(REGION).apply(server.port)).limit(11).toList();
    var template =
        new StringRedisTemplate(Library.LETTUCE.factory(NearFixture.at(server.port))).opsForValue();
    Timing.Work trip = new Timing.Work(1, i -> template.get("absent"));
    Timing.Work write = new Timing.Work(1, i -> change(clients.get(0), key));
    List<double[]> samples =
        IntStream.range(0, WARM_UP_WRITES + WRITES)
            .mapToObj(
                i -> {
                  clients.stream().skip(1).forEach(holder -> warm(holder, key));
                  return new double[] {
                    Timing.median(IntStream.range(0, 5).mapToDouble(j -> Timing.time(trip, 0))),
                    Timing.time(write, 0)
                  };
                })
            .toList()
            .subList(WARM_UP_WRITES, WARM_UP_WRITES + WRITES);
    clients.forEach(LocalCache::close);
    double tripNanos = Timing.median(samples.stream().mapToDouble(pair -> pair[0]));
    double writeNanos = Timing.median(samples.stream().mapToDouble(pair -> pair[1]));
    header("median in Java", "µs");
    row("a plain GET", decimal(tripNanos / 1000));
    row("a write to a key that ten clients hold", decimal(writeNanos / 1000));
    System.out.println();
    goals.add(
        goal(
            "Java: a write to a key that ten clients hold, in round trips",
            writeNanos / tripNanos,
            "at most 15x"));
  }

  private static Map<String, IntFunction<LocalCache>> contenders() {
    Map<String, IntFunction<LocalCache>> all = new LinkedHashMap<>();
    all.put(REGION, port -> LocalCache.region(port, RedisSerializer.string(), true, ROOMY));
    all.put(CACHEABLE, port -> LocalCache.cacheable(port, ROOMY));
    all.put(REDISSON, LocalCache::redisson);
    all.put("Caffeine", port -> LocalCache.caffeine());
    return all;
  }

  /** Empties Redis, and gives the source a new row for each key. */
  private String[] fill(Supplier<Object> row) {
    server.call("FLUSHALL");
    String[] keys = IntStream.range(0, KEYS).mapToObj(i -> "product:" + i).toArray(String[]::new);
    Stream.of(keys).forEach(key -> LocalCache.SOURCE.put(key, row.get()));
    return keys;
  }

  private static Timing.Work reads(LocalCache cache, String[] keys, int batch) {
    Stream.of(keys).forEach(key -> warm(cache, key));
    return new Timing.Work(
        batch, i -> Objects.requireNonNull(cache.read().apply(keys[i & (KEYS - 1)])));
  }

  /** One read to load it, and one to copy it. */
  private static void warm(LocalCache cache, String key) {
    cache.read().apply(key);
    cache.read().apply(key);
  }

  private static String change(LocalCache writer, String key) {
    String value = "" + System.nanoTime();
    LocalCache.SOURCE.put(key, value);
    writer.written().accept(key);
    return value;
  }

  private static String goal(String what, double ratio, String limit) {
    return "| %s | %sx | %s |".formatted(what, decimal(ratio), limit);
  }
}
