package service;

import java.util.List;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.r2dbc.core.DatabaseClient;
import org.springframework.stereotype.Service;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Cached methods that return Monos and Fluxes, on R2DBC. */
@Service
public class ReactiveNames {
  private final DatabaseClient database;
  private final Checkpoints checkpoints;

  ReactiveNames(DatabaseClient database, Checkpoints checkpoints) {
    this.database = database;
    this.checkpoints = checkpoints;
  }

  @Cacheable("names")
  public Mono<String> find(long id) {
    return load(id);
  }

  @Cacheable(cacheNames = "names", sync = true)
  public Mono<String> findSync(long id) {
    return load(id);
  }

  @Cacheable("words")
  public Flux<String> words(long id) {
    return loadWords(id);
  }

  @Cacheable(cacheNames = "words", sync = true)
  public Flux<String> wordsSync(long id) {
    return loadWords(id);
  }

  /** Caches the answer of another service. */
  @Cacheable(cacheNames = "quotes", key = "#id", sync = true)
  public Mono<String> quote(long id, Mono<String> call) {
    return call;
  }

  /** Evicts on whichever thread the call ends. */
  @CacheEvict(cacheNames = "quotes", key = "#id")
  public Mono<String> withdrawQuote(long id, Mono<String> call) {
    return call;
  }

  @CacheEvict(
      cacheNames = {"names", "words"},
      key = "#id")
  public Mono<Void> rename(long id, String name) {
    return write(id, name);
  }

  @CacheEvict(cacheNames = "names", key = "#id", beforeInvocation = true)
  public Mono<Void> renameEvictingFirst(long id, String name) {
    return write(id, name);
  }

  @CachePut(cacheNames = "names", key = "#id")
  public Mono<String> save(long id, String name) {
    return write(id, name).thenReturn(name);
  }

  public Mono<String> findUncached(long id) {
    return database
        .sql("select name from product where id = ?")
        .bind(0, id)
        .map(row -> row.get(0, String.class))
        .one();
  }

  private Mono<String> load(long id) {
    return checkpoints
        .passLater(Point.LOADING, id)
        .then(findUncached(id))
        .delayUntil(name -> checkpoints.passLater(Point.LOADED, id));
  }

  private Flux<String> loadWords(long id) {
    return load(id).flatMapIterable(name -> List.of(name.split(" ")));
  }

  private Mono<Void> write(long id, String name) {
    return checkpoints
        .passLater(Point.WRITING, id)
        .then(
            database
                .sql("update product set name = ? where id = ?")
                .bind(0, name)
                .bind(1, id)
                .then());
  }
}
