package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.runtime.Deadline;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import org.junit.jupiter.api.AfterEach;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Clients of a test's own, and how to see whether a copy answers. */
abstract class NearFixture {
  private final Deque<AutoCloseable> opened = new ArrayDeque<>();
  final String key = "near:" + UUID.randomUUID();

  @AfterEach
  void closeAll() throws Exception {
    for (AutoCloseable one : opened) {
      one.close();
    }
  }

  <T extends AutoCloseable> T own(T resource) {
    opened.push(resource);
    return resource;
  }

  Cacheaside.Builder builder(Library library, RedisConfiguration servers) {
    RedisConnectionFactory factory = library.factory(servers);
    opened.push(((DisposableBean) factory)::destroy);
    return Cacheaside.builder(factory).timeout(Setup.PATIENT);
  }

  Cacheaside client(Library library, RedisConfiguration servers) {
    return own(builder(library, servers).build());
  }

  Cacheaside client(RedisConfiguration servers) {
    return client(Library.JEDIS, servers);
  }

  static Server shared() {
    return Setup.LETTUCE.nodes().get(0);
  }

  static RedisStandaloneConfiguration at(int port) {
    return new RedisStandaloneConfiguration(Server.HOST, port);
  }

  static RedisClusterConfiguration cluster(List<Server> nodes) {
    return new RedisClusterConfiguration(nodes.stream().map(Server::address).toList());
  }

  static Region<String> texts(Cacheaside client) {
    return client.region(RedisSerializer.string()).near();
  }

  static boolean isNearHit(Cacheaside client, Runnable read) {
    long before = client.count(Counter.NEAR_HITS);
    read.run();
    return client.count(Counter.NEAR_HITS) > before;
  }

  /** Repeats the read until a copy answers it, as a lease can lapse at any moment. */
  static <T> T nearHit(Cacheaside client, Supplier<T> read) {
    AtomicReference<T> result = new AtomicReference<>();
    Waits.until(() -> isNearHit(client, () -> result.set(read.get())));
    return result.get();
  }

  static void keep(Cacheaside client, String key, String value) {
    assertThat(nearHit(client, () -> texts(client).get(key, () -> value))).isEqualTo(value);
  }

  /**
   * Adds a watcher that has a copy of the key and never hears of its end.
   *
   * @return a time before which its lease cannot end
   */
  static Deadline freezeWatcherOf(Server server, String key) {
    AtomicReference<Deadline> leased = new AtomicReference<>();
    Waits.until(
        () -> {
          String id = (String) server.call("CACHEASIDE.NEAR", "OPEN");
          server.call("CACHEASIDE.SET", key, "old", "FORCE");
          leased.set(Deadline.in(Duration.ofMillis(450)));
          server.call("CACHEASIDE.NEAR", "POLL", id, "0");
          return ((List<?>) server.call("CACHEASIDE.GET", key, "NEAR", id)).size() == 7;
        });
    return leased.get();
  }

  static long info(Server server, String field) {
    String text = server.call("INFO", "everything").toString();
    return Long.parseLong(text.split("\\n" + field + ":")[1].split("\r")[0]);
  }
}
