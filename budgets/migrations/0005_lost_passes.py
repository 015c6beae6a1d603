from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0004_subtotal_trigger"),
    ]

    operations = [
        migrations.AddField(
            model_name="lastpass",
            name="lost",
            field=models.PositiveBigIntegerField(
                db_default=0, default=0, help_text="Plans that a write outdated."
            ),
        ),
    ]
