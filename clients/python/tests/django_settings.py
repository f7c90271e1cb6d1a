"""Django can be set up only once in a process."""

import django
import pymysql
from django.conf import settings

from servers import HOST

pymysql.install_as_MySQLdb()
settings.configure(
    DATABASES={
        "default": {"ENGINE": "django.db.backends.mysql", "ATOMIC_REQUESTS": True, "HOST": HOST}
    },
    ROOT_URLCONF="test_django",
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="test",
)
django.setup()
