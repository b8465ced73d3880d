import unittest
from unittest.mock import Mock

from app import reconcile
from trimtab import Context, done


class ReconcileTest(unittest.TestCase):
    def test_the_config_map_holds_the_text(self):
        ctx = Mock(Context)
        self.assertEqual(reconcile({"metadata": {"name": "hello"}, "spec": {"text": "Hello"}}, ctx), done())
        self.assertEqual(ctx.apply.call_args.args[0]["data"], {"text": "Hello"})
