package io.cacheaside.internal.view;

import io.cacheaside.internal.write.Moment;
import jakarta.persistence.EntityManager;
import java.util.function.Consumer;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.orm.jpa.AbstractEntityManagerFactoryBean;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/** The JPA sessions that are bound to this thread, as open-in-view binds one to a request. */
public final class Sessions {
  private static final ClassLoader LOADER = Sessions.class.getClassLoader();
  private static final boolean JPA =
      ClassUtils.isPresent("org.springframework.orm.jpa.EntityManagerHolder", LOADER)
          && ClassUtils.isPresent("jakarta.persistence.EntityManager", LOADER);
  private static final boolean HIBERNATE = ClassUtils.isPresent("org.hibernate.Session", LOADER);

  private Sessions() {}

  /** If the bean makes sessions, has each note when it opens. */
  public static void observe(Object bean) {
    if (JPA) {
      Jpa.observe(bean);
    }
  }

  private static boolean isSession(Object resource) {
    return JPA && Jpa.of(resource) != null;
  }

  /** The earlier of that moment and the start of any session that has read something. */
  static Moment began(Moment latest) {
    Moment began = latest;
    for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
      if (isSession(resource) && Jpa.hasRead(resource)) {
        began = Moment.earlier(began, Jpa.emptyAt(resource));
      }
    }
    return began;
  }

  static Unsaved unsaved() {
    Unsaved unsaved = Unsaved.NOTHING;
    for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
      if (HIBERNATE && isSession(resource)) {
        unsaved = unsaved.and(HibernateSessions.unsaved(Jpa.of(resource)));
      }
    }
    return unsaved;
  }

  /** Loaded only if JPA is there. */
  private static final class Jpa {
    /** Kept in the session, which may move to another thread. */
    private static final String EMPTY_AT = "io.cacheaside.emptyAt";

    static EntityManager of(Object resource) {
      return resource instanceof EntityManagerHolder holder ? holder.getEntityManager() : null;
    }

    @SuppressWarnings("unchecked")
    static void observe(Object bean) {
      if (bean instanceof AbstractEntityManagerFactoryBean factory) {
        // Spring has room for one initializer, and no getter for it.
        var own =
            (Consumer<EntityManager>)
                new DirectFieldAccessor(factory).getPropertyValue("entityManagerInitializer");
        Consumer<EntityManager> note = Jpa::noteEmpty;
        factory.setEntityManagerInitializer(own == null ? note : note.andThen(own));
      }
    }

    static boolean hasRead(Object resource) {
      EntityManager session = of(resource);
      if (!session.isOpen()) {
        return false;
      }
      boolean isEmpty = HIBERNATE && HibernateSessions.isEmpty(session);
      if (isEmpty) {
        noteEmpty(session);
      }
      return !isEmpty;
    }

    static Moment emptyAt(Object resource) {
      return (Moment) of(resource).getProperties().get(EMPTY_AT);
    }

    private static void noteEmpty(EntityManager session) {
      session.setProperty(EMPTY_AT, Moment.now());
    }
  }
}
