package io.cacheaside.internal.view;

import jakarta.persistence.EntityManager;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.hibernate.Hibernate;
import org.hibernate.engine.spi.EntityEntry;
import org.hibernate.engine.spi.PersistenceContext;
import org.hibernate.engine.spi.SessionImplementor;
import org.hibernate.engine.spi.Status;
import org.hibernate.type.BasicType;
import org.hibernate.type.SqlTypes;
import org.hibernate.type.Type;
import org.hibernate.type.descriptor.java.JavaType;
import org.springframework.data.util.Streamable;

/** Looks into Hibernate's sessions. Its own isDirty() can run the application's callbacks. */
final class HibernateSessions {
  // Each miss looks at every entity, and remembers each change. Past these, nothing is stored.
  private static final int MOST_ENTITIES = 5000;
  private static final int MOST_CHANGES = 32;

  private HibernateSessions() {}

  /** Whether it has read nothing yet, and holds no connection. */
  static boolean isEmpty(EntityManager manager) {
    return manager.getDelegate() instanceof SessionImplementor session
        && session.getPersistenceContextInternal().getNumberOfManagedEntities() == 0
        && !session.getJdbcCoordinator().getLogicalConnection().isPhysicallyConnected();
  }

  static Unsaved unsaved(EntityManager manager) {
    if (!(manager.getDelegate() instanceof SessionImplementor session)) {
      return Unsaved.NOTHING;
    }
    PersistenceContext context = session.getPersistenceContextInternal();
    if (context.getNumberOfManagedEntities() > MOST_ENTITIES) {
      return Unsaved.ANYTHING;
    }
    List<BooleanSupplier> changes = new ArrayList<>();
    // Hibernate keeps no copy of a read-only entity, so a change to one cannot be seen.
    Set<Object> unknown = Collections.newSetFromMap(new IdentityHashMap<>());
    for (var pair : context.reentrantSafeEntityEntries()) {
      Object entity = pair.getKey();
      EntityEntry entry = pair.getValue();
      if (entry.getStatus() == Status.READ_ONLY && entry.getPersister().isMutable()) {
        unknown.add(entity);
      } else if (entry.getStatus() == Status.MANAGED && changes.size() <= MOST_CHANGES) {
        Object[] seen = entry.getPersister().getValues(entity);
        Set<Integer> changed = differences(session, entry, entity, seen);
        if (!changed.isEmpty() || !entry.isExistsInDatabase()) {
          changes.add(() -> isSaved(session, entity, seen, changed));
        }
      }
    }
    context.forEachCollectionEntry(
        (collection, entry) -> {
          if (collection.isDirty()) {
            changes.add(() -> !collection.isDirty());
          }
        },
        false);
    if (changes.size() > MOST_CHANGES) {
      return Unsaved.ANYTHING;
    }
    BooleanSupplier allSaved =
        () ->
            changes.isEmpty()
                || session.isOpen() && changes.stream().allMatch(BooleanSupplier::getAsBoolean);
    return result -> !unknown.isEmpty() && holdsAny(result, unknown) ? () -> false : allSaved;
  }

  private static boolean holdsAny(Object result, Set<Object> entities) {
    if (!Hibernate.isInitialized(result)) {
      return false;
    }
    Stream<?> parts;
    if (result instanceof Collection<?> many) {
      parts = many.stream();
    } else if (result instanceof Map<?, ?> map) {
      parts = map.values().stream();
    } else if (result instanceof Streamable<?> page) {
      parts = page.stream();
    } else {
      parts = Stream.ofNullable(result);
    }
    return parts
        .filter(Hibernate::isInitialized)
        .map(Hibernate::unproxy)
        .anyMatch(entities::contains);
  }

  /** Other properties may differ by now, as saving sets a version or a time stamp. */
  private static boolean isSaved(
      SessionImplementor session, Object entity, Object[] seen, Set<Integer> changed) {
    EntityEntry entry = session.getPersistenceContextInternal().getEntry(entity);
    return entry != null
        && entry.isExistsInDatabase()
        && Collections.disjoint(changed, differences(session, entry, entity, seen));
  }

  /** The properties in which these values differ from those that the database last had. */
  private static Set<Integer> differences(
      SessionImplementor session, EntityEntry entry, Object entity, Object[] values) {
    int[] dirty;
    try {
      Object[] loaded = entry.getLoadedState();
      Type[] types = entry.getPersister().getPropertyTypes();
      dirty =
          loaded == null ? null : entry.getPersister().findDirty(values, loaded, entity, session);
      if (dirty != null) {
        dirty =
            IntStream.of(dirty)
                .filter(i -> !isStoredAlike(types[i], values[i], loaded[i]))
                .toArray();
      }
    } catch (RuntimeException e) {
      // It refers to a new entity that no flush has reached, say.
      dirty = IntStream.range(0, values.length).toArray();
    }
    return dirty == null ? Set.of() : IntStream.of(dirty).boxed().collect(Collectors.toSet());
  }

  /** To Hibernate, a converted or JSON value whose class has no equals() is always changed. */
  private static boolean isStoredAlike(Type type, Object one, Object other) {
    if (!(type instanceof BasicType<?> basic) || one == null || other == null) {
      return false;
    }
    if (basic.getValueConverter() != null) {
      return Objects.deepEquals(
          basic.convertToRelationalValue(one), basic.convertToRelationalValue(other));
    }
    @SuppressWarnings("unchecked")
    JavaType<Object> java = (JavaType<Object>) basic.getJavaTypeDescriptor();
    return basic.getJdbcType().getDefaultSqlTypeCode() == SqlTypes.JSON
        && java.toString(one).equals(java.toString(other));
  }
}
