package near;

import static near.Board.HARNESS;

import io.cacheaside.Cacheaside;
import io.cacheaside.Counter;
import io.cacheaside.InvalidationException;
import io.cacheaside.Purge;
import io.cacheaside.Region;
import io.cacheaside.UnavailableException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;

/** Reads, judges and writes as worker.py does, through the annotations and through regions. */
final class Worker {
  static final List<String> FAMILIES = List.of("row", "derived", "lag", "bare", "quiet");

  private enum Way {
    INVALIDATE,
    SOFT,
    WRITE,
    HOLD,
    TAG,
    PREFIX,
    PUT,
    EVICT,
    EVICT_ALL
  }

  private final Cacheaside cache;
  private final Annotated annotated;
  private final Board board;
  private final PrintStream reports;
  private final Region<String> tagged;
  private final Map<String, Integer> sizes;
  private final Map<Counter, Long> counted = new EnumMap<>(Counter.class);
  private final AtomicLong begun = new AtomicLong();
  private final AtomicLong ended = new AtomicLong();
  private long order;

  Worker(Cacheaside cache, Annotated annotated, Board board, PrintStream reports) {
    this.cache = cache;
    this.annotated = annotated;
    this.board = board;
    this.reports = reports;
    tagged = cache.region(RedisSerializer.string()).tagsOf(Worker::tagsOf);
    sizes = each(FAMILIES, board::size);
    order = board.get("order", HARNESS);
  }

  static List<String> tagsOf(Object value) {
    return List.of("row-" + value.toString().split(":")[0]);
  }

  void start(boolean near, long seed) {
    board.add("starts", 1);
    Random seeds = new Random(seed);
    repeat(seeds, 100, this::write);
    repeat(seeds, 100, random -> count());
    if (near) {
      repeat(seeds, 4, this::readRow);
      repeat(seeds, 15, this::readDerived);
      repeat(seeds, 20, random -> readAny("lag", random));
      repeat(seeds, 15, random -> readAny(random.nextBoolean() ? "bare" : "quiet", random));
    }
  }

  private void repeat(Random seeds, int pauseMillis, Consumer<Random> step) {
    Random random = new Random(seeds.nextLong());
    Runnable loop =
        () -> {
          while (true) {
            try {
              step.accept(random);
            } catch (RuntimeException e) {
              report(e instanceof CompletionException ? e.getCause() : e);
            }
            LockSupport.parkNanos(random.nextLong(2_000_000L * pauseMillis));
          }
        };
    new Thread(loop).start();
  }

  private void report(Throwable error) {
    if (!(error instanceof UnavailableException || error instanceof InvalidationException)) {
      error.printStackTrace();
      reports.println("error " + error);
    }
  }

  private void count() {
    for (Counter counter : List.of(Counter.NEAR_HITS, Counter.NEAR_WAITS, Counter.NEAR_FAILURES)) {
      long count = cache.count(counter);
      board.add(counter.name().toLowerCase(Locale.ROOT), count - counted.getOrDefault(counter, 0L));
      counted.put(counter, count);
    }
  }

  private int recentRow(Random random) {
    if (board.get("focused", HARNESS) != 0) {
      return (int) board.get("order row", HARNESS);
    }
    return random.nextInt(10) < 7
        ? (int) board.get("latest", random.nextInt(6))
        : random.nextInt(sizes.get("row"));
  }

  private void readRow(Random random) {
    int id = recentRow(random);
    if (random.nextInt(10) < 9 || board.get("focused", HARNESS) != 0) {
      read("row", id, random);
      return;
    }
    List<Integer> ids = List.of(id, (id + 1) % sizes.get("row"));
    judge(
        "row",
        ids,
        () ->
            tagged
                .near()
                .getMany(
                    ids,
                    each -> key("row", each),
                    missing -> each(List.copyOf(missing), each -> load("row", each))));
  }

  private void readDerived(Random random) {
    int id = recentRow(random);
    if (random.nextInt(10) < 7) {
      read("derived", id, random);
    } else {
      judge(
          "derived",
          List.of(id),
          () -> Map.of(id, tagged.get(key("derived", id), () -> load("derived", id))));
    }
  }

  private void readAny(String family, Random random) {
    read(family, random.nextInt(sizes.get(family)), random);
  }

  private void read(String family, int id, Random random) {
    Supplier<String> loader = () -> load(family, id);
    Supplier<String> read =
        switch (random.nextInt(3)) {
          case 0 -> () -> annotated.sync(family, name(id), loader);
          case 1 -> () -> annotated.plain(family, name(id), loader);
          default -> () -> annotated.future(family, name(id), loader).join();
        };
    judge(family, List.of(id), () -> Map.of(id, read.get()));
  }

  private void judge(String family, List<Integer> ids, Supplier<Map<Integer, String>> read) {
    Map<Integer, Long> floors = each(ids, id -> board.floor(family, id));
    long endedBefore = ended.get();
    begun.incrementAndGet();
    Map<Integer, String> values;
    String origin;
    try {
      long hits = cache.count(Counter.NEAR_HITS);
      values = read.get();
      hits = cache.count(Counter.NEAR_HITS) - hits;
      origin = hits == 0 ? "remote" : begun.get() == endedBefore + 1 ? "copy" : "either";
    } finally {
      ended.incrementAndGet();
    }
    board.add("reads " + family, 1);
    board.add("copies " + family, "copy".equals(origin) ? 1 : 0);
    for (int id : ids) {
      String value = values.get(id);
      Assert.state(value.startsWith(id + ":"), () -> key(family, id) + " has " + value);
      if (versionOf(value) < floors.get(id)) {
        reports.println(
            "old %s %d %d %d %s".formatted(family, id, versionOf(value), floors.get(id), origin));
      }
    }
  }

  private String load(String family, int id) {
    return "derived".equals(family)
        ? annotated.sync("row", name(id), () -> load("row", id))
        : id + ":" + board.version(family, id);
  }

  private void write(Random random) {
    int id = random.nextInt(sizes.get("row"));
    Way way = Way.values()[random.nextInt(Way.values().length)];
    long version;
    board.set("writing", 1);
    try {
      while (board.get("halted", HARNESS) != 0) {
        board.set("writing", 0);
        LockSupport.parkNanos(5_000_000);
        board.set("writing", 1);
      }
      if (order != board.get("order", HARNESS)) {
        order = board.get("order", HARNESS);
        id = (int) board.get("order row", HARNESS);
        way = board.get("order purge", HARNESS) != 0 ? Way.TAG : Way.INVALIDATE;
      }
      version = versionOf(change(id, way));
    } finally {
      board.set("writing", 0);
    }
    board.raiseFloor("row", id, version);
    if (way == Way.TAG) {
      board.raiseFloor("derived", id, version);
    }
    board.set("latest", id);
    board.add("writes", 1);
  }

  private String change(int id, Way way) {
    String key = key("row", id);
    Supplier<String> commit = () -> id + ":" + board.change("row", id);
    return switch (way) {
      case WRITE -> cache.write(key, commit);
      case PUT -> annotated.put(name(id), commit);
      case EVICT -> annotated.evict(name(id), commit);
      case EVICT_ALL -> annotated.evictAll(commit);
      case INVALIDATE -> after(commit, row -> cache.invalidate(key));
      case SOFT -> after(commit, row -> cache.softInvalidate(key));
      case HOLD -> after(commit, row -> cache.hold(key, Duration.ofMillis(20)));
      case TAG -> after(commit, row -> cache.purge(Purge.tags(tagsOf(row).get(0))));
      case PREFIX -> after(commit, row -> cache.purge(Purge.prefixes(key)));
    };
  }

  private static String after(Supplier<String> commit, Consumer<String> announce) {
    String row = commit.get();
    announce.accept(row);
    return row;
  }

  private static <K, V> Map<K, V> each(List<K> keys, Function<K, V> value) {
    return keys.stream().collect(Collectors.toMap(key -> key, value));
  }

  private static long versionOf(String value) {
    return Long.parseLong(value.split(":")[1]);
  }

  private static String name(int id) {
    return "{" + id + "}";
  }

  private static String key(String family, int id) {
    return "cacheaside:" + family + "::" + name(id);
  }
}
