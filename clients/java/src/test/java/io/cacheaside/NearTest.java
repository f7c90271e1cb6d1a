package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheaside.internal.connection.Link;
import java.io.Serializable;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.unit.DataSize;

/** What a copy may answer, and what ends it. */
class NearTest extends NearFixture {
  private Cacheaside client() {
    return client(at(shared().port));
  }

  @ParameterizedTest
  @CsvSource({
    "LETTUCE,false",
    "JEDIS,false",
    "REDISSON,false",
    "LETTUCE,true",
    "JEDIS,true",
    "REDISSON,true"
  })
  void aWriteThatHasReturnedIsSeenByEveryCopy(Library library, boolean inCluster) {
    RedisConfiguration servers =
        inCluster ? cluster(Setup.JEDIS_CLUSTER.nodes()) : at(shared().port);
    Cacheaside reader = client(library, servers);
    Cacheaside writer = client(library, servers);
    Region<String> texts = texts(reader).tags("other", key);
    List<Consumer<Cacheaside>> writes =
        List.of(
            by -> by.invalidate(key + "é", key + 1, key + 2),
            by -> by.softInvalidate(key + "é", key + 1, key + 2),
            by -> by.write(List.of(key + "é", key + 1, key + 2), () -> {}),
            by -> by.purge(Purge.tags(key)),
            by -> by.purge(Purge.prefixes(key).soft()),
            by ->
                Stream.of("é", "1", "2").forEach(end -> by.hold(key + end, Duration.ofMillis(1))));
    AtomicInteger row = new AtomicInteger();
    Supplier<Collection<String>> read =
        () ->
            texts
                .getMany(
                    List.of("é", "1", "2"),
                    end -> key + end,
                    ids -> ids.stream().collect(Collectors.toMap(id -> id, id -> "" + row)))
                .values();
    for (Consumer<Cacheaside> write : writes) {
      for (Cacheaside by : List.of(writer, reader)) {
        Waits.until(
            () -> {
              long before = reader.count(Counter.NEAR_HITS);
              read.get();
              return reader.count(Counter.NEAR_HITS) == before + 3;
            });
        row.incrementAndGet();
        write.accept(by);
        assertThat(read.get()).hasSize(3).containsOnly("" + row);
      }
    }
  }

  @Test
  void aValueThatIsWrittenThroughReplacesCopiesAndItsActionUsesNone() {
    Cacheaside client = client();
    Region<String> versions = texts(client).version(Long::parseLong);
    keep(client, key + "part", "2");
    nearHit(client, () -> versions.get(key, () -> "1"));
    assertThat(
            isNearHit(
                client,
                () ->
                    versions.writeThrough(key, () -> texts(client).get(key + "part", Gate::never))))
        .isFalse();
    assertThat(versions.get(key, Gate::never)).isEqualTo("2");
  }

  @ParameterizedTest
  @ValueSource(strings = {"DEL", "FLUSHALL"})
  void aChangeThatWaitsForNobodyEndsCopiesToo(String command) {
    Server server = own(Server.standalone());
    Cacheaside client = client(at(server.port));
    keep(client, key, "old");
    server.call(command, "DEL".equals(command) ? key : "SYNC");
    Waits.sleep(Link.NEAR_LEASE.toMillis());
    assertThat(texts(client).get(key, () -> "new")).isEqualTo("new");
  }

  @Test
  void aPurgeLeavesOtherCopiesAndNoTrace() {
    Cacheaside client = client();
    Waits.until(
        () -> {
          keep(client, key, "kept");
          long bytes = client.nearBytes();
          nearHit(client, () -> texts(client).tags(key).get(key + "tagged", () -> "v"));
          keep(client, key + "/under", "v");
          client.purge(Purge.tags(key));
          client.purge(Purge.prefixes(key + "/"));
          return client.nearBytes() == bytes
              && isNearHit(client, () -> texts(client).get(key, Gate::never));
        });
  }

  @Test
  void aNullRowIsKeptAndAPlainRegionUsesNoCopy() {
    Cacheaside client = client();
    Entry<String> entry = nearHit(client, () -> texts(client).getEntry(key, () -> null));
    assertThat(entry.value()).isNull();
    assertThat(entry.status()).isEqualTo(Entry.Status.HIT);
    assertThat(isNearHit(client, () -> texts(client).near(false).get(key, Gate::never))).isFalse();
  }

  @Test
  void maxAgeMinVersionAndPreloadPassOverACopy() {
    Cacheaside client = client();
    Region<String> rows = texts(client).version(Long::parseLong);
    assertThat(nearHit(client, () -> rows.minVersion(1).getEntry(key, () -> "1")).version())
        .isEqualTo(1);
    assertThat(rows.minVersion(2).get(key, () -> "2")).isEqualTo("2");
    Waits.until(
        () ->
            "2"
                .equals(
                    nearHit(client, () -> rows.maxAge(Duration.ofHours(1)).get(key, Gate::never))));
    Waits.sleep(60);
    assertThat(nearHit(client, () -> rows.getEntry(key, Gate::never)).age())
        .isGreaterThanOrEqualTo(Duration.ofMillis(59));
    assertThat(rows.maxAge(Duration.ofMillis(50)).get(key, () -> "3")).isEqualTo("3");
    nearHit(client, () -> rows.get(key, Gate::never));
    assertThat(rows.preload(List.of(key), id -> id, ids -> Map.of(key, "4"))).isOne();
  }

  @Test
  void aCopyEndsWithItsTtlAndIsFreedUnread() {
    Cacheaside client = client();
    Region<String> brief = texts(client).ttl(Duration.ofMillis(400));
    Waits.until(() -> "old".equals(brief.get(key, () -> "old")) && client.nearBytes() > 0);
    Waits.until(() -> client.nearCopies() == 0 && client.nearBytes() == 0);
    nearHit(client, () -> brief.get(key, () -> "old"));
    Waits.sleep(401);
    assertThat(texts(client).get(key, () -> "new")).isEqualTo("new");
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aMassOfCopiesEndsAtOnceAndIsFreedLater(boolean byTag) {
    Cacheaside client = client();
    List<Integer> ids = IntStream.range(0, 5000).boxed().toList();
    Function<String, Collection<String>> read =
        row ->
            texts(client)
                .tags(key)
                .getMany(
                    ids,
                    id -> key + id,
                    left -> left.stream().collect(Collectors.toMap(id -> id, id -> row)))
                .values();
    Waits.until(() -> read.apply("old").contains("old") && client.nearCopies() == ids.size());
    client.purge(byTag ? Purge.tags(key) : Purge.prefixes(key));
    assertThat(read.apply("new")).containsOnly("new");
    Waits.until(() -> client.nearCopies() == 0 && client.nearBytes() == 0);
  }

  @Test
  void copiesStayWithinTheirLimitOfBytes() {
    Cacheaside client =
        own(builder(Library.JEDIS, at(shared().port)).nearSize(DataSize.ofKilobytes(50)).build());
    keep(client, key, "v");
    for (int i = 0; i < 3 * 200; i++) {
      texts(client).tags("t" + i / 3).get(key + "k".repeat(500) + i / 3, () -> "v".repeat(500));
      assertThat(client.nearBytes()).isLessThanOrEqualTo(50 * 1024);
      assertThat(client.nearCopies()).isLessThanOrEqualTo(40);
    }
    keep(client, key + "last", "v");
  }

  @Test
  void aLoaderUsesNoCopy() {
    Cacheaside client = client();
    Region<String> texts = texts(client);
    keep(client, key, "part");
    Supplier<String> loader = () -> "" + isNearHit(client, () -> texts.get(key, Gate::never));
    assertThat(texts.near(false).get(key + 1, loader)).isEqualTo("false");
    assertThat(texts.getMany(List.of(key + 2), id -> id, ids -> Map.of(key + 2, loader.get())))
        .containsValue("false");

    Region<String> refreshed = texts.near(false).grace(Duration.ofHours(1)).background();
    refreshed.get(key + 3, () -> "stale");
    client.softInvalidate(key + 3);
    Waits.until(() -> !"stale".equals(refreshed.get(key + 3, loader)));
    assertThat(refreshed.get(key + 3, loader)).isEqualTo("false");

    Lookup<String> lookup = texts.lookup(key + 4);
    IntStream.range(0, 300).forEach(i -> texts.near(false).lookup(key + "inner" + i).fill("v"));
    assertThat(loader.get()).isEqualTo("false");
    lookup.fill("v");
    assertThat(nearHit(client, () -> texts.lookup(key)).entry().orElseThrow().value())
        .isEqualTo("part");
  }

  @Test
  void aTransactionTakesCopiesExceptOfWhatItHasChanged() {
    Cacheaside client = client();
    var manager = new DataSourceTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    client.observe(manager);
    keep(client, key, "old");
    new TransactionTemplate(manager)
        .executeWithoutResult(
            status -> {
              keep(client, key, "old");
              client.purge(Purge.prefixes(key));
              assertThat(texts(client).get(key, () -> "new")).isEqualTo("new");
            });
    assertThat(texts(client).get(key, () -> "new")).isEqualTo("new");
  }

  @Test
  void aTransactionReadsItsOwnWriteThoughItsHoldWaitsForNobody() {
    Proxy proxy = own(new Proxy(shared()));
    Cacheaside client = client(at(proxy.port));
    var manager = new DataSourceTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    client.observe(manager);
    Supplier<String> read = () -> texts(client).get(key, () -> "new");
    List<Supplier<String>> writes =
        List.of(
            () -> client.write(key, read),
            () -> {
              client.hold(key, Duration.ofMillis(1));
              return read.get();
            });
    for (Supplier<String> write : writes) {
      client.invalidate(key);
      keep(client, key, "old");
      proxy.hold("POLL");
      String seen = new TransactionTemplate(manager).execute(status -> write.get());
      proxy.release();
      assertThat(seen).isEqualTo("new");
    }
  }

  private record Holder(long id, Object part) implements Serializable {}

  @Test
  void onlyWhatCannotChangeIsShared() {
    Cacheaside client = client();
    Region<Object> objects = client.region(RedisSerializer.java()).near();
    List<Object> immutable =
        List.of(
            "text",
            1000L,
            new BigDecimal("1.5"),
            Instant.now(),
            UUID.randomUUID(),
            new Holder(1, new Holder(2, Thread.State.NEW)),
            new Holder(1, null),
            List.of(Map.of("a", 1)));
    List<Object> mutable =
        List.of(
            new Date(),
            new int[1],
            new Holder(1, new ArrayList<>()),
            new Holder(1, new byte[1]),
            new Holder(1, new Holder(2, new Date())),
            List.of(new Date()),
            Collections.unmodifiableList(new ArrayList<>(List.of(new Date()))));
    for (Object value : immutable) {
      Supplier<Object> read = () -> objects.get(key + value, () -> value);
      Waits.until(() -> nearHit(client, read) == nearHit(client, read));
    }
    for (Object value : mutable) {
      String own = key + UUID.randomUUID();
      Supplier<Object> trusting = () -> objects.immutable().get(own, () -> value);
      Supplier<Object> plain = () -> objects.get(own, () -> value);
      assertThat(nearHit(client, plain)).isNotSameAs(nearHit(client, plain));
      Waits.until(() -> nearHit(client, trusting) == nearHit(client, trusting));
      assertThat(nearHit(client, trusting)).isNotSameAs(nearHit(client, plain));
    }
  }

  @Test
  void eachSerializerDecodesForItselfAndCannotChangeTheBytes() {
    Cacheaside client = client();
    Region<byte[]> bytes = client.region(RedisSerializer.byteArray()).near();
    keep(client, key, "abc");
    nearHit(client, () -> bytes.get(key, Gate::never))[0] = 'x';
    assertThat(nearHit(client, () -> bytes.get(key, Gate::never))).asString().isEqualTo("abc");
    // It does not decode as a Java object, and so is replaced.
    assertThat(client.region(RedisSerializer.java()).near().get(key, () -> 7)).isEqualTo(7);
  }
}
