package io.cacheaside;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.Assert;

/** Prints, for each driver, the time of a hit against a plain GET through Spring's template. */
final class Bench {
  private static final int KEYS = 1000;
  private static final int CALLS = 20;
  private static final Duration WARM_UP = Duration.ofSeconds(5);
  private static final Duration MEASURE = Duration.ofSeconds(5);
  private static final String VALUE = "x".repeat(200);

  private Bench() {}

  public static void main(String[] args) {
    run("Java, Spring on Lettuce", Setup.LETTUCE);
    run("Java, Spring on Jedis", Setup.JEDIS);
    System.exit(0);
  }

  private static void run(String name, Setup setup) {
    var template = new StringRedisTemplate(setup.factory()).opsForValue();
    try (Cacheaside cache = Cacheaside.builder(setup.factory()).timeout(Setup.PATIENT).build()) {
      Region<String> texts = cache.region(RedisSerializer.string());
      String[] plainKeys = keys("plain:");
      String[] cachedKeys = keys("cache:");
      for (int i = 0; i < KEYS; i++) {
        template.set(plainKeys[i], VALUE);
        texts.get(cachedKeys[i], () -> VALUE);
      }
      List<IntFunction<String>> reads =
          List.of(i -> template.get(plainKeys[i]), i -> texts.get(cachedKeys[i], Gate::never));
      medians(reads, WARM_UP);
      double[] micros = medians(reads, MEASURE);
      System.out.printf(
          Locale.ROOT,
          "| %s | %.1f | %.1f | %.2f |%n",
          name,
          micros[0],
          micros[1],
          micros[1] / micros[0]);
    }
  }

  private static String[] keys(String prefix) {
    return IntStream.range(0, KEYS).mapToObj(i -> prefix + i).toArray(String[]::new);
  }

  /**
   * The median call, from short rounds that take turns to go first, so that other load hits both
   * alike.
   */
  private static double[] medians(List<IntFunction<String>> reads, Duration time) {
    List<LongStream.Builder> nanos = List.of(LongStream.builder(), LongStream.builder());
    Deadline end = Deadline.in(time);
    for (int round = 0; !end.passed(); round++) {
      for (int turn = 0; turn < 2; turn++) {
        int which = (round + turn) % 2;
        for (int i = 0; i < CALLS; i++) {
          long start = System.nanoTime();
          String value = reads.get(which).apply((round * CALLS + i) % KEYS);
          nanos.get(which).add(System.nanoTime() - start);
          Assert.state(VALUE.equals(value), "wrong value");
        }
      }
    }
    return nanos.stream()
        .map(all -> all.build().sorted().toArray())
        .mapToDouble(sorted -> sorted[sorted.length / 2] / 1000.0)
        .toArray();
  }
}
